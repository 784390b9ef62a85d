// resolve-cares NAME: print the first IPv4 address that c-ares finds, by the calls behind Node.js's resolve4.
#include <ares.h>
#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>

static void answered(void *unused, int status, int timeouts, unsigned char *reply, int length) {
  struct ares_addrttl address;
  int count = 1;
  if (status == ARES_SUCCESS) status = ares_parse_a_reply(reply, length, NULL, &address, &count);
  if (status == ARES_SUCCESS && count == 0) status = ARES_ENODATA;
  if (status != ARES_SUCCESS) {
    fprintf(stderr, "%s\n", ares_strerror(status));
    exit(1);
  }
  puts(inet_ntoa(address.ipaddr));
  exit(0);
}

int main(int argc, char **argv) {
  ares_channel channel;
  if (argc != 2 || ares_init(&channel) != ARES_SUCCESS) return 2;
  ares_query(channel, argv[1], ns_c_in, ns_t_a, answered, NULL);
  for (;;) {
    fd_set readers, writers;
    struct timeval timeout;
    FD_ZERO(&readers);
    FD_ZERO(&writers);
    int count = ares_fds(channel, &readers, &writers);
    select(count, &readers, &writers, NULL, ares_timeout(channel, NULL, &timeout));
    ares_process(channel, &readers, &writers);
  }
}
