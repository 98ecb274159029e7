// Lets one rank, and nobody else, connect to a socket on which Gloo listens.
//
// Each socket's address holds a random ticket, in bytes that no IP address uses. Addresses travel through the rendezvous
// store, which only the job can read. The connecting rank sends the ticket before anything else.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <string>
#include <vector>

#include "gloo/transport/tcp/address.h"

namespace tickets {

using gloo::transport::tcp::Address;

constexpr size_t kLength = 32;
constexpr size_t kOffset = sizeof(sockaddr_storage) - kLength;
constexpr size_t kMostCallers = 128;  // so that strangers cannot use up the file descriptors
static_assert(kOffset >= sizeof(sockaddr_in6), "a ticket would overwrite the address");

inline Address issue(const Address& address) {
  sockaddr_storage storage = address.getSockaddr();
  std::random_device random("/dev/urandom");
  std::generate_n(reinterpret_cast<char*>(&storage) + kOffset, kLength, [&] { return static_cast<char>(random()); });
  return Address(storage);
}

inline const char* ticketOf(const Address& address) {
  return reinterpret_cast<const char*>(&address.getSockaddr()) + kOffset;
}

// Sends the ticket on a new connection to `listener`. Returns 0 or an error number.
inline int show(int connection, const Address& listener) {
  const ssize_t sent = ::send(connection, ticketOf(listener), kLength, MSG_NOSIGNAL);
  return sent == static_cast<ssize_t>(kLength) ? 0 : sent < 0 ? errno : EIO;
}

struct Caller {
  int connection;
  std::string shown;
};

enum class Verdict { kUndecided, kAdmitted, kRefused };

inline Verdict hear(Caller& caller, const Address& own) {
  char bytes[kLength];
  const ssize_t count = ::recv(caller.connection, bytes, kLength - caller.shown.size(), MSG_DONTWAIT);
  if (count <= 0) {
    return count < 0 && (errno == EAGAIN || errno == EINTR) ? Verdict::kUndecided : Verdict::kRefused;
  }
  if (caller.shown.append(bytes, count).size() < kLength) {
    return Verdict::kUndecided;
  }
  char difference = 0;  // compared in constant time
  for (size_t i = 0; i < kLength; i++) {
    difference |= caller.shown[i] ^ ticketOf(own)[i];
  }
  return difference ? Verdict::kRefused : Verdict::kAdmitted;
}

// Returns the first connection that shows the ticket of `own`, or -1 after `timeout`, of which 0 means none.
// All callers are heard in turn, so a silent one delays no other.
inline int admit(int listener, const Address& own, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  ::fcntl(listener, F_SETFL, ::fcntl(listener, F_GETFL) | O_NONBLOCK);
  std::vector<Caller> callers;
  int admitted = -1;
  while (admitted < 0 && (timeout.count() == 0 || std::chrono::steady_clock::now() < deadline)) {
    std::vector<pollfd> watched{{listener, POLLIN, 0}};
    for (const Caller& caller : callers) {
      watched.push_back({caller.connection, POLLIN, 0});
    }
    ::poll(watched.data(), watched.size(), 1000);
    const int arrived = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (arrived >= 0) {
      callers.push_back({arrived, ""});
    }
    for (auto caller = callers.begin(); caller != callers.end() && admitted < 0;) {
      const Verdict verdict = hear(*caller, own);
      if (verdict == Verdict::kUndecided && callers.size() <= kMostCallers) {
        ++caller;
        continue;
      }
      if (verdict == Verdict::kAdmitted) {
        admitted = caller->connection;
      } else {
        ::close(caller->connection);
      }
      caller = callers.erase(caller);
    }
  }
  for (const Caller& caller : callers) {
    ::close(caller.connection);
  }
  errno = ETIMEDOUT;
  return admitted;
}

}  // namespace tickets
