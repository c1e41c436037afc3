"""A loopback server that plays Google Cloud: TPUs, projects, one bucket, and no metadata."""

import base64
import email
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

ZONE = "projects/my-project/locations/us-east5-b"
DEFAULT_ACCOUNT = "serviceAccount:123-compute@developer.gserviceaccount.com"
MISSING = 404, {"error": {"code": 404, "message": "Not found"}}


class Cloud:
    def __init__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.reset()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.requests, self.nodes, self.objects, self.changes = {}, {}, {}, []
        self.refusing = {}
        self.roles = {"roles/tpu.admin": [DEFAULT_ACCOUNT]}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def environment(self):
        """Points gcloud and Google's libraries here, without credentials or reports."""
        url = f"http://{self.address}"
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"{url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER": f"{url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{url}/storage/v1/",
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_STORAGE_PROCESS_COUNT": "1",
            "CLOUDSDK_STORAGE_THREAD_COUNT": "1",
            "CLOUDSDK_STORAGE_USE_GRPC_IF_AVAILABLE": "false",
            "STORAGE_EMULATOR_HOST": url,
            **dict.fromkeys(
                ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), self.address
            ),
        }

    def set_state(self, name, state, **more):
        self.requests[name]["state"] = {"state": state, **more}

    def add_node(self, name, hosts, state="READY"):
        self.nodes[name] = {
            "name": f"{ZONE}/nodes/{name}",
            "id": "1",
            "state": state,
            "apiVersion": "V2",
            "networkEndpoints": [{"ipAddress": address} for address in hosts],
        }

    def node_of(self, name):
        return self.requests[name]["tpu"]["nodeSpec"][0]["node"]

    def answer(self, method, path, query, headers, body):
        if path.startswith(f"/v2/{ZONE}/"):
            return self._tpu(method, path.removeprefix(f"/v2/{ZONE}/"), query, body)
        if found := re.match(r"(/upload|/download)?/storage/v1/b/bucket(/o(?:/(.*))?)?/?$", path):
            if not found[2]:
                return 200, {"kind": "storage#bucket", "name": "bucket"}
            return self._storage(method, unquote(found[3] or ""), query, headers, body)
        if path == "/v1/projects/my-project:getIamPolicy":
            return 200, {"bindings": [{"role": k, "members": x} for k, x in self.roles.items()]}
        if path == "/v1/projects/my-project":
            return 200, {"projectId": "my-project", "projectNumber": "123"}
        if path == "/compute/v1/projects/my-project":
            return 200, {"name": "my-project", "commonInstanceMetadata": {"items": []}}
        return MISSING

    def _tpu(self, method, path, query, body):
        kind, _, name = path.partition("/")
        name = name or query.get("queuedResourceId", "")
        response = {"name": f"{ZONE}/{kind}/{name}"}
        done = 200, {"name": f"{ZONE}/operations/1", "done": True, "response": response}
        stored = {"queuedResources": self.requests, "nodes": self.nodes}.get(kind)
        if stored is None:
            return done
        if method == "PATCH":
            stored[name] |= json.loads(body)
            return done
        if method == "GET":
            if not name:
                return 200, {kind: list(stored.values())}
            return (200, stored[name]) if name in stored else MISSING
        if name in self.refusing:
            return 400, {"error": {"code": 400, "message": self.refusing[name]}}
        if method == "POST" and kind == "queuedResources":
            if name in stored:
                return 409, {"error": {"code": 409, "message": "Already exists"}}
            stored[name] = json.loads(body) | {"name": f"{ZONE}/{kind}/{name}"}
            self.set_state(name, "ACCEPTED")
            self.changes.append(("create", name))
            return done
        if method == "DELETE" and name in stored:
            if query.get("force", "").lower() != "true":
                return 400, {"error": {"code": 400, "message": "It has nodes"}}
            del stored[name]
            self.changes.append(("delete", name))
            return done
        return MISSING

    def _storage(self, method, name, query, headers, body):
        if method == "POST":
            name = query.get("name")
            if query["uploadType"] == "multipart":
                name, body = _parts(headers["Content-Type"], body)
            self.objects[name] = body
            return 200, self._described(name)
        if not name:
            prefix, names = query.get("prefix", ""), sorted(self.objects)
            rests = [each.removeprefix(prefix) for each in names if each.startswith(prefix)]
            deep = {rest for rest in rests if query.get("delimiter") and "/" in rest}
            return 200, {
                "items": [self._described(prefix + rest) for rest in rests if rest not in deep],
                "prefixes": sorted({f"{prefix}{rest.partition('/')[0]}/" for rest in deep}),
            }
        if name not in self.objects:
            return MISSING
        if method == "DELETE":
            del self.objects[name]
            return 200, {}
        return 200, self.objects[name] if query.get("alt") == "media" else self._described(name)

    def _described(self, name):
        content = self.objects[name]
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": name,
            "size": str(len(content)),
            "generation": "1",
            "mediaLink": f"http://{self.address}/storage/v1/b/bucket/o/{quote(name, '')}?alt=media",
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
        }


def _parts(content_type, body):
    """The name and content in a multipart upload."""
    header = email.message_from_string(f"Content-Type: {content_type}\n\n")
    boundary = header.get_boundary().strip("'").encode()
    parts = re.split(rb"\r?\n?--" + re.escape(boundary), body)[1:3]
    description, content = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
    return json.loads(description)["name"], content


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        code, answer = self.server.cloud.answer(self.command, url.path, query, self.headers, body)
        headers = {}
        if not isinstance(answer, bytes):
            answer, headers["Content-Type"] = json.dumps(answer).encode(), "application/json"
        elif answer and (span := re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            first, last = int(span[1]), min(int(span[2] or len(answer)), len(answer) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(answer)}"
            code, answer = 206, answer[first : last + 1]
        self.send_response(code)
        for key, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *arguments):
        pass
