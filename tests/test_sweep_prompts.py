import pytest

from proxy.core.errors import StartupError
from proxy.sweep.prompts import read_prompts

SUM, CAFE = "What is 1, plus 2?", 'A café; "large"'
CLEAN = 'prompt,answer\n"What is 1, plus 2?",3\n"A café; ""large""",0\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(path)

    return write_and_read


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.csv", CLEAN),
        ("P.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("p.csv", CLEAN.replace("\n", "\r")),
        ("p.csv", f"My prompts,\n,\n{CLEAN},\n\n"),
        ("p.csv", f"```csv\n{CLEAN}```\n"),
        ("p.csv", CLEAN + "Prompt,Answer\n"),
        ("p.csv", 'sep=;\nNotes; Question ;ANSWER;\n;What is 1, plus 2?; 3 ;\nx;"A café; ""large""";0;\n'),
        ("p.tsv", f"answer\tprompt\n3\t{SUM}\n0\t{CAFE}"),
        (
            "p.jsonl",
            f'{{"Prompt": "{SUM}", "answer": 3}}\n\n{{"question": "A café; \\"large\\"", "answer": 0}}',
        ),
        (
            "p.txt",
            f'{{"prompt": "{SUM}", "answer": 3}}\n{{"prompt": "A café; \\"large\\"", "answer": "0"}}\n',
        ),
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(read, name, content):
    assert [(prompt.text, prompt.answer) for prompt in read(name, content)] == [(SUM, "3"), (CAFE, "0")]


@pytest.mark.parametrize("name, header", [("p.txt", ""), ("p.csv", "Prompt")])
def test_a_prompt_on_each_line_keeps_its_commas(read, name, header):
    prompts = read(name, f"{header}\n{SUM}\n\n  Why?  \n")
    assert [(each.line, each.text, each.answer) for each in prompts] == [(2, SUM, None), (4, "Why?", None)]


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.jsonl", '{"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "answer": ""}'),
        ("p.csv", 'messages\n"[{""role"": ""user"", ""content"": [{""text"": ""Hi""}]}]"'),
    ],
)
def test_a_conversation_is_sent_as_it_is(read, name, content):
    [prompt] = read(name, content)
    assert prompt.messages == [{"role": "user", "content": [{"text": "Hi"}]}]
    assert (prompt.text, prompt.answer) == ("Hi", None)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("p.txt", "\n \n", "line 1: the file is empty"),
        ("p.txt", "Hi\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("p.csv", "prompt,answer\n", "line 1: there are no rows"),
        ("p.csv", "\ntext,answer\nHi,1\n", "line 2: no column is named `prompt`.*'text,answer'"),
        ("p.csv", "prompt,Prompt\na,b\n", "line 1: two columns are named `prompt`"),
        ("p.csv", 'prompt,answer\n"a\nb",1\n,2\n', "line 4: this row has no `prompt`"),
        ("p.csv", "prompt,answer\nOne, two?,3\n", "line 2: this row has more cells"),
        ("p.csv", 'prompt,answer\n"Hi,1\nHo,2\n', "line 2: this row is not valid CSV"),
        ("p.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: this is not JSON"),
        ("p.jsonl", '["a"]', "line 1: each line should be one object"),
        ("p.jsonl", '{"text": "a"}', "line 1: this row has no `prompt`"),
        ("p.jsonl", '{"prompt": ["a"]}', "line 1: the prompt should be text"),
        ("p.jsonl", '{"messages": ["a"]}', "line 1: `messages` should be a list of objects"),
        ("p.jsonl", '{"prompt": "a", "answer": [1]}', "line 1: `answer` should be text"),
    ],
)
def test_a_bad_file_gets_its_line_and_its_cause(read, name, content, message):
    with pytest.raises(StartupError, match=f"{name}, {message}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(StartupError, match="gone: No such file"):
        read_prompts(tmp_path / "gone")
