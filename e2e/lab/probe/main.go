// Command probe shows what a firewall does to UDP from a chosen port.
//
//	probe -port P                 echo whatever arrives on P
//	probe -port P -to ADDRESS     send from P until -count or SIGTERM, then print the tally as JSON
//	probe -port P -shrink PID     clamp the receive buffer of that process's socket on P
//
// A datagram that this host's output hook drops fails with EPERM, so a sender needs no echo to see the guard.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	port     = flag.Int("port", 0, "local UDP port")
	to       = flag.String("to", "", "address and port to send to")
	count    = flag.Int64("count", -1, "datagrams to send; by default, until SIGTERM")
	interval = flag.Duration("interval", time.Millisecond, "time between datagrams")
	shrink   = flag.Int("shrink", 0, "the process whose socket to clamp")
	patience = flag.Duration("patience", 0, "how long to wait at the end for missing echoes")
)

func main() {
	flag.Parse()
	if *shrink != 0 {
		if err := clamp(*shrink, *port); err != nil {
			log.Fatal(err)
		}
		return
	}
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: *port})
	if err != nil {
		log.Fatal(err)
	}
	// A probe that a busy machine leaves unscheduled must not count its own overflow as loss.
	if err := socket.SetReadBuffer(4 << 20); err != nil {
		log.Fatal(err)
	}
	if *to == "" {
		log.Fatal(echo(socket))
	}
	if err := send(socket, netip.MustParseAddrPort(*to)); err != nil {
		log.Fatal(err)
	}
}

func echo(socket *net.UDPConn) error {
	fmt.Println("started")
	buffer := make([]byte, 2048)
	for {
		length, sender, err := socket.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return err
		}
		if _, err := socket.WriteToUDPAddrPort(buffer[:length], sender); err != nil {
			log.Print(err)
		}
	}
}

func send(socket *net.UDPConn, target netip.AddrPort) error {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()

	var passed, blocked int64
	flips, wasBlocked := []int64{}, false
	// A datagram can come back twice, as tailscaled sends on two paths while it moves, so count each once.
	var answered atomic.Int64
	go func() {
		seen := map[string]bool{}
		buffer := make([]byte, 2048)
		for {
			if length, err := socket.Read(buffer); err == nil {
				seen[string(buffer[:length])] = true
				answered.Store(int64(len(seen)))
			}
		}
	}()

	for sent := int64(0); sent != *count && stopped.Err() == nil; sent++ {
		_, err := socket.WriteToUDPAddrPort(fmt.Appendf(nil, "probe %d", sent), target)
		if sent > 0 && wasBlocked != (err != nil) {
			flips = append(flips, time.Now().UnixMicro())
		}
		wasBlocked = err != nil
		switch {
		case err == nil:
			passed++
		case errors.Is(err, syscall.EPERM):
			blocked++
		default:
			return err
		}
		if sent == 0 {
			fmt.Println("started")
		}
		// The runtime's own timers are no finer than a millisecond.
		pause := syscall.NsecToTimespec(interval.Nanoseconds())
		_ = syscall.Nanosleep(&pause, nil)
	}
	for end := time.Now().Add(*patience); answered.Load() < passed && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	tally := map[string]any{"passed": passed, "blocked": blocked, "answered": answered.Load(), "flips": flips}
	return json.NewEncoder(os.Stdout).Encode(tally)
}
