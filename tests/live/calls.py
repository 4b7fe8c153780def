"""Plain HTTP calls to a model server or to thinkgate, with no client library in between."""

import json
import re
import urllib.request

from tests.support.wire import CHAT

TIMEOUT_S = 1200  # a real model on a small CPU


def read(url, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as reply:
        return reply.read().decode()


def call(url, body=None):
    return json.loads(read(url, body))


def first_model(url):
    return call(f"{url}/v1/models")["data"][0]["id"]


def chat(url, model, prompt, **fields):
    messages = [{"role": "user", "content": prompt}]
    return call(url + CHAT, {"model": model, "messages": messages, "temperature": 0, **fields})


def reasoning_of(reply):
    """From its own field, or else from the think block that opens the content."""
    message = reply["choices"][0]["message"]
    inline = re.match(r"\s*<think>(.*?)(</think>|$)", message["content"] or "", re.DOTALL)
    return message.get("reasoning") or message.get("reasoning_content") or (inline[1] if inline else "")


def count_tokens(llamacpp_url, text):
    return len(call(f"{llamacpp_url}/tokenize", {"content": text})["tokens"])
