"""Asks with one of Ollama's Python clients, and prints what that read: `ollama_clients.py CLIENT`.

It runs in the clients' own environment. The question is on standard input, and OLLAMA_HOST is the address.
"""

import json
import sys


def official(model, prompt, **fields):
    import ollama

    messages, options = [{"role": "user", "content": prompt}], {"temperature": 0, "num_predict": 200}
    parts = list(ollama.chat(model, messages, stream=True, think=True, options=options, **fields))
    said = [part.message for part in parts]
    return {
        "thinking": "".join(each.thinking or "" for each in said),
        "content": "".join(each.content for each in said),
        "calls": [call.function.arguments for each in said for call in each.tool_calls or ()],
        "done_reason": parts[-1].done_reason,
    }


def langchain(model, prompt, tools=None, **fields):
    from langchain_ollama import ChatOllama

    chat = ChatOllama(model=model, reasoning=True, temperature=0, num_predict=200, **fields)
    said = (chat.bind_tools(tools) if tools else chat).invoke(prompt)
    return {
        "thinking": said.additional_kwargs["reasoning_content"],
        "content": said.content,
        "calls": [call["args"] for call in said.tool_calls],
        "done_reason": said.response_metadata["done_reason"],
    }


if __name__ == "__main__":
    print(json.dumps({"official": official, "langchain": langchain}[sys.argv[1]](**json.load(sys.stdin))))
