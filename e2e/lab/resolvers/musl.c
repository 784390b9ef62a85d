// resolve-musl NAME: print the first IPv4 address that musl finds, as a program in an Alpine image would.
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  struct addrinfo hints = {.ai_family = AF_INET}, *found;
  int error = getaddrinfo(argv[1], NULL, &hints, &found);
  if (error) {
    fprintf(stderr, "%s\n", gai_strerror(error));
    return 1;
  }
  puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
  return 0;
}
