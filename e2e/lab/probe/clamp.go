package main

import (
	"fmt"
	"syscall"
)

const sysPidfdOpen, sysPidfdGetfd = 434, 438

// clamp stands in for a low rmem_max, which a network namespace cannot have.
func clamp(pid, port int) error {
	process, _, errno := syscall.Syscall(sysPidfdOpen, uintptr(pid), 0, 0)
	if errno != 0 {
		return errno
	}
	for number := range uintptr(256) {
		fd, _, errno := syscall.Syscall(sysPidfdGetfd, process, number, 0)
		if errno != 0 {
			continue
		}
		address, _ := syscall.Getsockname(int(fd))
		if bound, ok := address.(*syscall.SockaddrInet4); ok && bound.Port == port {
			return syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096)
		}
	}
	return fmt.Errorf("process %d has no IPv4 socket on port %d", pid, port)
}
