"""A real Kubernetes API server on loopback. No controller runs, so a test plays the states."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import portpicker

from tests.cluster.helping import until

CONTEXT = "gke_my-project_us-east5_lab"


class Kubernetes:
    def __init__(self, programs, config):
        self.programs, self.config = programs, config

    def kubectl(self, *words, given=None, check=True):
        command = [self.programs / "kubectl", f"--kubeconfig={self.config}", f"--context={CONTEXT}"]
        command += [f"--cache-dir={self.config.parent}/cache", *words]
        done = subprocess.run(command, input=json.dumps(given), text=True, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def items(self, resource):
        return json.loads(self.kubectl("get", resource, "-o", "json"))["items"]

    def create(self, item, *flags):
        self.kubectl("create", "--filename=-", "--validate=strict", *flags, given=item)

    def set_status(self, resource, name, **status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", resource, name, "--subresource=status", "--type=merge", "-p", patch)


@contextmanager
def serving(programs, folder):
    store, peer = (f"http://127.0.0.1:{portpicker.pick_unused_port()}" for _ in range(2))
    port, key = portpicker.pick_unused_port(), folder / "key.pem"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": "secret"}}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": "lab", "user": "admin"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    options = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peer,
        },
        "kube-apiserver": {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "service-account-issuer": "test",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
        },
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for name, flags in options.items():
            command = [programs / name, *(f"--{flag}={value}" for flag, value in flags.items())]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        server = Kubernetes(programs, folder / "config")
        until(lambda: server.kubectl("get", "namespace", "default", check=False))
        yield server
