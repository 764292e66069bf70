"""A local server that runs the toy model with vLLM's HTTP contract, traps included."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fpa_bayes.engines.base import Prompt, Request
from tests.engines.fakes import EOS, FakeEngine

# What the model's own generation config would put in place of a missing field.
MODEL_DEFAULTS = {"temperature": 0.1, "max_tokens": 16, "logprobs": 0}


class MockServer:
    """Use it in a `with` block. `fault(body, reply)` sees each rollout's request and reply.

    It returns None to send the reply, which it may edit, or a status code, or bytes to send in its
    place, or "drop" to close the connection. `ignored` are fields that the server doesn't know.
    """

    def __init__(self, engine=None, *, fault=None, key=None, ignored=()):
        self.engine, self.fault, self.key, self.ignored = (
            engine or FakeEngine(),
            fault,
            key,
            ignored,
        )
        self.bodies, self.most_at_once, self._at_once = [], 0, 0
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def rollout_bodies(self):
        return [body for body in self.bodies if _is_rollout(body)]

    def answer(self, path, body):
        tokenizer = self.engine.tokenizer
        match path.partition("?")[0]:
            case "/v1/models":
                card = {"id": self.engine.model, "max_model_len": self.engine.context_length}
                return {"data": [card]}
            case "/tokenize" if "messages" in body:
                return {"tokens": tokenizer.encode_chat(body["messages"])}
            case "/tokenize":
                special = body.get("add_special_tokens", True)
                return {"tokens": tokenizer.encode(body["prompt"], special_tokens=special)}
            case "/detokenize":
                return {"prompt": tokenizer.decode([body["tokens"]])[0]}
            case "/v1/completions":
                return self._watched(body)
        return 404

    def _watched(self, body):
        with self._lock:
            self.bodies.append(body)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            reply = self._completions({k: v for k, v in body.items() if k not in self.ignored})
            return (self.fault and _is_rollout(body) and self.fault(body, reply)) or reply
        finally:
            with self._lock:
                self._at_once -= 1

    def _completions(self, body):
        body = MODEL_DEFAULTS | body
        if body["temperature"] == 0 and body.get("n", 1) > 1:
            return 400
        if allowed := body.get("allowed_token_ids"):
            ids = [EOS] if allowed == [EOS] else allowed * body["max_tokens"]
            reason = "stop" if allowed == [EOS] else "length"
            return {"choices": [{"token_ids": ids, "text": "", "finish_reason": reason}]}
        return {"choices": [self._choice(body, sample) for sample in range(body.get("n", 1))]}

    def _choice(self, body, sample):
        prompt = tuple(body["prompt"])
        room = min(body["max_tokens"], self.engine.context_length - len(prompt))
        seed, stop = body.get("seed", 0) + sample, tuple(body.get("stop", ()))
        sampling = {"temperature": body["temperature"], "seed": seed, "stop": stop}
        done = self.engine.complete(Request(Prompt(""), "", prompt, max_tokens=room, **sampling))

        def name(token):
            as_id = body.get("return_tokens_as_token_ids")
            return f"token_id:{token}" if as_id else self.engine.tokenizer.decode([[token]])[0]

        chosen, tops = [], []
        for last, token in zip((prompt[-1], *done.token_ids), done.token_ids, strict=False):
            # From before temperature, and with the least likely first.
            raw = {k: math.log(p) for k, p in self.engine.distribution(last).items()}
            top = sorted(raw, key=raw.get, reverse=True)[: min(body["logprobs"], 20)][::-1]
            listed = [*body.get("logprob_token_ids", top), token]
            chosen.append(raw[token])
            tops.append({name(each): raw.get(each, -9999.0) for each in listed})
        return {
            "index": sample,
            "text": done.text,
            "finish_reason": done.finish_reason,
            "token_ids": list(done.token_ids) if body.get("return_token_ids") else None,
            "logprobs": {"token_logprobs": chosen, "top_logprobs": tops},
        }


def _is_rollout(body):
    return body.get("temperature", 1) > 0 and body.get("max_tokens", 16) > 1


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """A client that timed out or was killed has hung up, as these tests intend."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mock = self.server.mock
        refused = mock.key and self.headers.get("Authorization") != f"Bearer {mock.key}"
        reply = 401 if refused else mock.answer(self.path, json.loads(content or "{}"))
        if reply == "drop":
            self.close_connection = True
            return
        status = reply if isinstance(reply, int) else 200
        if isinstance(reply, int):
            reply = {"error": f"no, {self.headers.get('Authorization')} at {self.path}"}
        payload = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_GET

    def log_message(self, *_):
        pass
