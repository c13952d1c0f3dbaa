"""An OpenAI-compatible server on loopback that answers in capitals, or fails on cue."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chat = self.path.endswith("/chat/completions")
        prompts = body["messages"][-1]["content"] if chat else body["prompt"]
        prompts = [prompts] if isinstance(prompts, str) else prompts
        self.server.bodies.append(body)
        self.server.prompts += prompts
        self.server.keys.append(self.headers["Authorization"])

        choices = [
            {"index": index, "finish_reason": "stop"}
            | ({"message": {"content": prompt.upper()}} if chat else {"text": prompt.upper()})
            for index, prompt in enumerate(prompts)
        ]
        status, reply = self.server.cue(prompts[0]) or (200, {"choices": choices[::-1]})
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with contextlib.suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serving():
    """Set `cue` to a function of the prompt that returns None, or a `(status, reply)` to send."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.bodies, server.prompts, server.keys = [], [], []
        server.cue = lambda prompt: None
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
