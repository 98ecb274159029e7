"""Gloo's connections: a rank shows a token to the rendezvous store, and a ticket from that store to its peer."""

from tfengine.distributed.horovod_install.patches.patch import Add, Replace

_PAIR = "third_party/gloo/gloo/transport/tcp/pair.cc"

PATCHES = (
    Replace(
        "horovod/common/gloo/http_store.cc",
        "http::Response response = request.send(method, body);",
        """const char* token = std::getenv("HOROVOD_STORE_TOKEN");
      const std::vector<std::string> headers{std::string("Authorization: Bearer ") + (token ? token : "")};
      http::Response response = request.send(method, body, headers);""",
    ),
    Add("tickets.h", "third_party/gloo/gloo/transport/tcp/tickets.h"),
    Replace(_PAIR, "#define FD_INVALID", '#include "tickets.h"\n\n@@'),
    Replace(_PAIR, "self_ = Address::fromSockName(fd);", "self_ = tickets::issue(Address::fromSockName(fd));"),
    # Gloo's event loop would take the first connection that arrives. It now hears nothing of a listening socket.
    Replace(
        _PAIR,
        "changeState(LISTENING);\n  device_->registerDescriptor(fd_, EPOLLIN",
        "changeState(LISTENING);\n  device_->registerDescriptor(fd_, 0",
    ),
    Replace(
        _PAIR,
        "if (!is_client_) {",
        """@@
    const int admitted = tickets::admit(fd_, self_, timeout_ * 5);
    if (admitted < 0) {
      signalAndThrowException("No connection from " + peer_.str() + ": " + strerror(errno));
    }
    device_->unregisterDescriptor(fd_, this);
    ::close(fd_);
    fd_ = admitted;
    handleConnected();""",
    ),
    Replace(_PAIR, "if (optval != 0) {", "if (optval == 0) {\n    optval = tickets::show(fd_, peer_);\n  }\n  @@"),
    # The context of a process set forgets the chosen interface and goes by the host's name, which may mean any other.
    Replace(
        "horovod/common/gloo/gloo_context.cc",
        "gloo_iface_;\n  device_attr.ai_family = AF_UNSPEC;\n  auto dev = CreateDevice(device_attr);\n\n",
        "global_context.@@",
    ),
)
