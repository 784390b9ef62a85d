// attach PIN [LINK]: load a BPF program that passes every packet, and pin it at PIN. With LINK, attach it to that
// link's tcx ingress hook and pin the attachment instead, as Cilium does.
#include <linux/bpf.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TCX_INGRESS 46 // Debian 12's headers are older than tcx.

static union bpf_attr load, attach, pin;

static int bpf(int command, union bpf_attr *attributes) {
  int result = syscall(SYS_bpf, command, attributes, sizeof *attributes);
  if (result < 0) {
    perror("bpf");
    exit(1);
  }
  return result;
}

int main(int count, char **arguments) {
  struct bpf_insn pass[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = -1}, {.code = BPF_JMP | BPF_EXIT}};
  load.prog_type = BPF_PROG_TYPE_SCHED_CLS;
  load.insns = (uintptr_t)pass;
  load.insn_cnt = 2;
  load.license = (uintptr_t) "Apache-2.0";
  pin.bpf_fd = bpf(BPF_PROG_LOAD, &load);
  if (count > 2) {
    attach.link_create.prog_fd = pin.bpf_fd;
    attach.link_create.target_ifindex = if_nametoindex(arguments[2]);
    attach.link_create.attach_type = TCX_INGRESS;
    pin.bpf_fd = bpf(BPF_LINK_CREATE, &attach);
  }
  pin.pathname = (uintptr_t)arguments[1];
  bpf(BPF_OBJ_PIN, &pin);
}
