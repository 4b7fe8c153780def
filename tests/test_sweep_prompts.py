import json
import sys

import pyarrow.parquet
import pytest

from proxy.core.errors import StartupError
from proxy.sweep.reading.files import read_prompts

SUM, CAFE = "What is 1, plus 2?", 'A café; "large"'
CLEAN = 'prompt,answer\n"What is 1, plus 2?",3\n"A café; ""large""",0\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, *columns):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(path, *columns)[0]

    return write_and_read


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.csv", CLEAN),
        ("P.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("p.csv", CLEAN.replace("\n", "\r")),
        ("p.csv", f"My prompts,\n,\n{CLEAN},\n\n"),
        ("p.csv", "Asked,Expected by us\n" + CLEAN.replace("prompt", "question")),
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
    assert [(prompt.text, *prompt.answers) for prompt in read(name, content)] == [(SUM, "3"), (CAFE, "0")]


@pytest.mark.parametrize("name, header", [("p.txt", ""), ("p.csv", "Prompt")])
def test_a_prompt_on_each_line_keeps_its_commas(read, name, header):
    prompts = read(name, f"{header}\n{SUM}\n\n  Why?  \n")
    assert [(each.line, each.text, *each.answers) for each in prompts] == [(2, SUM), (4, "Why?")]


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
    assert (prompt.text, prompt.answers) == ("Hi", ())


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
        ("p.csv", "text,kind\nIt broke,problem\nHi,greeting\n", "line 1: no column is named"),
        ("p.csv", "question,A,B,C,answer\nHm?,x,,z,A\n", "line 2: option B is empty"),
        ("p.csv", "question,choices\nHm?,['a' 'b']\n", "line 2: `choices` should be a list"),
        ("p.csv", "question,Incorrect Answer 1\nHm?,x\n", "line 2: .*no correct one"),
        ("p.json", '[\n{"prompt": "a"},\n\n{"text": "b"}]', "line 4: this row has no"),
        ("p.json", '{"n": [1],\n"rows": [\n{"prompt": "a"},\n{"x": 1}]}', "line 4: this row has no"),
        ("p.json", '[\n{"prompt": "a"},\n{"prompt" "b"}]', "line 3: this is not JSON"),
        ("p.json", '{"train": [{"prompt": "a"}], "test": [{"prompt": "b"}]}', "line 1: .*`train`, `test`"),
        ("p.json", "[]", "line 1: there are no rows"),
        ("p.jsonl", '{"prompt": "a"\n{"prompt": "b"}', "line 1: this is not JSON"),
        ("p.jsonl", '{"prompt": "a", "Prompt": "b"}', "line 1: two columns"),
        ("p.jsonl", '{"prompt": "a", "choices": ["x", "y"], "answer": 2}', "line 1: the answer '2' is none"),
        ("p.jsonl", '{"prompt": "a", "tools": "search"}', "line 1: `tools` should be JSON"),
        ("p.jsonl", '{"messages": [{"role": "user", "content": " "}]}', "line 1: the user's last message"),
        ("p.jsonl", '{"messages": [{"role": "assistant"}]}', "line 1: no question comes"),
        (
            "p.jsonl",
            '{"custom_id": "a", "url": "/v1/embeddings", "body": {"input": "a"}}',
            "line 1: in a batch",
        ),
        ("p.jsonl", '["a"]', "line 1: each row should be one object"),
        ("p.jsonl", '{"text": "a"}', "line 1: this row has no `prompt`"),
        ("p.jsonl", '{"prompt": ["a"]}', "line 1: the prompt should be text"),
        ("p.jsonl", '{"messages": ["a"]}', "line 1: `messages` should be a list of objects"),
        ("p.jsonl", '{"prompt": "a", "answer": [1, 2]}', "line 1: `answer` should be text"),
    ],
)
def test_a_bad_file_gets_its_line_and_its_cause(read, name, content, message):
    with pytest.raises(StartupError, match=f"{name}, {message}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(StartupError, match="gone: No such file"):
        read_prompts(tmp_path / "gone")


ROWS = [
    {"problem": SUM, "Expected_Answer": 3.0},
    {"input": [{"role": "user", "content": CAFE}], "ideal": ["0"]},
]


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.json", json.dumps(ROWS)),
        ("p.txt", json.dumps(ROWS, indent=1)),
        ("p.json", json.dumps({"tags": ["x"], "authors": [{"name": "x"}], "examples": ROWS})),
        ("p.jsonl", lines(*({"custom_id": "x", "body": row} for row in ROWS))),
        ("p.txt", CLEAN),
    ],
)
def test_other_layouts_read_alike(read, name, content):
    assert [(prompt.text, *prompt.answers) for prompt in read(name, content)] == [(SUM, "3"), (CAFE, "0")]


def test_an_object_with_a_prompt_of_its_own_is_one_row(read):
    [prompt] = read("p.json", json.dumps({"instruction": "Add.", "input": "1 2", "examples": ROWS}, indent=1))
    assert prompt.text == "Add.\n\n1 2"


def test_parquet_is_read_without_the_nulls_that_it_adds(tmp_path, monkeypatch):
    messages = [{"role": "system", "content": "Hm", "name": "x"}, {"role": "user", "content": "Hi"}]
    pyarrow.parquet.write_table(
        pyarrow.table({"messages": [messages], "target": [1]}), path := tmp_path / "p"
    )
    [prompt], _ = read_prompts(path)
    assert (prompt.messages, prompt.answers) == (messages, ("1",))
    (broken := tmp_path / "p.parquet").write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StartupError, match="not a whole Parquet file"):
        read_prompts(broken)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(StartupError, match=r"thinkgate\[parquet\]"):
        read_prompts(path)


def test_any_column_can_be_named_and_the_rest_are_listed(tmp_path):
    (path := tmp_path / "p.csv").write_text("Ticket Text;question;Verdict;answer\nHi;Why?;spam;1\n")
    [prompt], columns = read_prompts(path, "ticket text", "Verdict")
    assert (prompt.text, prompt.answers) == ("Hi", ("spam",))
    assert columns == (
        "Columns used: `Ticket Text` for the prompt; `Verdict` for the answer. "
        "Not used: `question`, `answer`."
    )
    with pytest.raises(StartupError, match="no column is named `label`; the file has `Ticket Text`"):
        read_prompts(path, None, "label")


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["4", "1", "2"], "answer": 1},
        {"choices": [4, 1, 2], "answer": "1"},
        {"options": ["A) 4", "B) 1", "C) 2"], "answer": "(b)"},
        {"options": {"A": "4", "B": "1", "C": "2"}, "answer": "B. 1"},
        {"choices": {"label": ["1", "2", "3"], "text": ["4", "1", "2"]}, "answer": "2"},
        {"choices": "['4', '1', '2']", "answer": "B"},
        {"A": "4", "B": "1", "C": "2", "D": "", "Answer": "B"},
    ],
)
def test_options_are_lettered_and_the_answer_is_a_letter(read, row):
    [prompt] = read("p.jsonl", lines({"question": "Which?"} | row))
    assert prompt.text.startswith("Which?\n\nA. 4\nB. 1\nC. 2\n\n") and prompt.answers == ("B",)


@pytest.mark.parametrize("other, letter", [("0", "C"), ("8", "B")])
def test_a_cell_that_is_both_an_index_and_an_option_is_read_as_the_other_rows_are(read, other, letter):
    content = f'question,choices,answer\nHm?,"[1, 2, 4, 8]",2\nHo?,"[1, 2, 4, 8]",{other}\n'
    assert read("p.csv", content)[0].answers == (letter,)


def test_a_correct_answer_is_shuffled_among_incorrect_ones_alike_in_every_release(read):
    rows = [{"question": f"{n}?", "correct_answer": "x", "incorrect_answers": ["y", "z"]} for n in range(8)]
    prompts = read("p.jsonl", lines(*rows))
    assert all(f"{prompt.answers[0]}. x\n" in prompt.text for prompt in prompts)
    assert "".join(prompt.answers[0] for prompt in prompts) == "CCCABBBB"


@pytest.mark.parametrize(
    "last, more, answer",
    [
        ({"content": "<think>Is it 2?</think> It is 3."}, {}, "It is 3."),
        ({"role": "Assistant ", "content": "It is 3."}, {"answer": 4}, "4"),
        (
            {"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": '{"x": 1}'}}]},
            {},
            '{"tool_calls":[{"name":"f","arguments":{"x":1}}]}',
        ),
    ],
)
def test_a_last_reply_is_the_reference_and_is_not_sent(read, last, more, answer):
    asked = {"role": "user", "content": "Hi"}
    [prompt] = read("p.jsonl", lines({"messages": [asked, {"role": "assistant"} | last]} | more))
    assert (prompt.messages, prompt.answers) == ([asked], (answer,))


def test_a_prompt_may_be_longer_than_the_usual_limit_on_a_cell(read):
    assert len(read("p.csv", "prompt\n" + "a" * 200_000)[0].text) == 200_000


@pytest.mark.parametrize("context", ["One.\n\nTwo.", ["One.", "Two."]])
def test_a_rows_system_message_and_context_are_sent(read, context):
    own = [{"role": "system", "content": "Mine"}, {"role": "user", "content": "Why?"}]
    rows = [{"System": "Be brief.", "context": context, "prompt": "Why?"}, {"system": "No", "messages": own}]
    shaped, kept, bare = read("p.jsonl", lines(*rows, {"system": "", "context": None, "prompt": "Why?"}))
    assert shaped.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "One.\n\nTwo.\n\nWhy?"},
    ]
    assert (kept.messages, bare.messages) == (own, own[1:])


def test_a_column_that_is_named_as_the_answer_is_never_sent(read):
    [prompt] = read("p.csv", "prompt,system\nWhich system?,Linux\n", None, "system")
    assert (prompt.messages, prompt.answers) == ([{"role": "user", "content": "Which system?"}], ("Linux",))
