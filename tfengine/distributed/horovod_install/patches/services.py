"""The launcher's servers answer only to the job's secret, and unpickle nothing that is not signed with it."""

from tfengine.distributed.horovod_install.patches.patch import Add, Replace, add_module, import_module

_LAUNCH = "horovod/runner/launch.py"
_NETWORK = "horovod/runner/util/network.py"
_STORES = "horovod/runner/http/http_server.py"
_SERVICES = "horovod/runner/common/util/network.py"
_ELASTIC_STORE = "horovod/runner/elastic/rendezvous.py"
_ELASTIC_RANK = "horovod/runner/elastic/worker.py"
_GLOO_RUN = "horovod/runner/gloo_run.py"
_TASK = "horovod/runner/task_fn.py"

_SECRET = (
    add_module("__init__"),
    add_module("admission"),
    import_module(_LAUNCH, "admission", before="from horovod.runner.driver import"),
    Replace(_LAUNCH, "def _run(args):", "@@\n    admission.begin_job()"),
    Replace(_LAUNCH, "secret.make_secret_key()", "admission.service_key()", count=2),
    Replace(_LAUNCH, "env = os.environ.copy()", "env = {**os.environ, **admission.variables()}", count=2),
    # The cache of checks is a pickle in the user's home, and held the services' key.
    Replace(_LAUNCH, "if not args.disable_cache:", "if False:"),
    # The secret goes to whichever host ssh accepts.
    Replace("horovod/runner/util/remote.py", "StrictHostKeyChecking=no", "StrictHostKeyChecking=accept-new"),
)

_ADDRESSES = (
    import_module(_NETWORK, "admission", before="from horovod.runner.util import"),
    Replace(_NETWORK, "('', port)", "(admission.listening_address(), port)"),
    Replace(_NETWORK, "return driver_ip", "return admission.listen_at(driver_ip)"),
    # Debian gives a host's own name the address 127.0.1.1, which no interface lists.
    Replace(
        _NETWORK,
        "return socket.gethostbyname(host_name)",
        "address = socket.gethostbyname(host_name)\n"
        "        return admission.LOOPBACK if address.startswith('127.') else address",
    ),
    # An elastic job's store starts once its address is known.
    Replace(_GLOO_RUN, "global_rendezv_port = rendezvous.start(handler)", ""),
    Replace(_GLOO_RUN, "run_func_server = None", "@@\n    global_rendezv_port = rendezvous.start(handler)"),
)

_KEY_VALUE_STORES = (
    add_module("guards"),
    import_module(_STORES, "guards", before="from horovod.runner.util.network import"),
    Replace(_STORES, "KVStoreHandler(SimpleHTTPRequestHandler)", "KVStoreHandler(guards.StoreHandler)"),
    Replace(_STORES, "RendezvousHTTPServer(socketserver.ThreadingMixIn", "RendezvousHTTPServer(guards.StoreServer"),
    Replace(_STORES, "class KVStoreHTTPServer(", "@@guards.StoreServer, "),
    Add("store_client.py", "horovod/runner/http/http_client.py"),
    # CVE-2024-10190. Both sides know the key of a rank's notification service, so it no longer travels.
    import_module(_ELASTIC_STORE, "admission", before="from horovod.runner.http"),
    Replace(
        _ELASTIC_STORE, "from horovod.runner.common.util import codec", "from horovod.runner.http import http_client"
    ),
    Replace(
        _ELASTIC_STORE,
        "codec.loads_base64(value)",
        "http_client.load_signed(scope, key, value), admission.service_key()",
    ),
    import_module(_ELASTIC_RANK, "admission", before="from horovod.runner.http"),
    Replace(_ELASTIC_RANK, "secret.make_secret_key()", "admission.service_key()"),
    Replace(_ELASTIC_RANK, "(self._service.addresses(), secret_key)", "self._service.addresses()"),
)

_DRIVER_AND_TASKS = (
    import_module(_SERVICES, "guards", before="from horovod.runner.util.threads import"),
    Replace(_SERVICES, "socketserver.ThreadingTCPServer(", "guards.ServiceServer("),
    Replace(_SERVICES, ".read(self.rfile)", ".read(self.server.signed_request(self.request, server._wire._key))"),
    # The key was part of the settings on a task's command line.
    import_module(_TASK, "admission", before="from horovod.runner.driver import"),
    Replace(_TASK, "codec.loads_base64(sys.argv[4])", "@@\n    settings.key = admission.service_key()"),
)

PATCHES = (*_SECRET, *_ADDRESSES, *_KEY_VALUE_STORES, *_DRIVER_AND_TASKS)
