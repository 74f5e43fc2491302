"""A notebook's parameters, as people type them."""

import shlex

import pytest

from lossprobe import shipped
from lossprobe.core.values import read_value as read
from lossprobe.notebook.command import command


@pytest.mark.parametrize(
    ("text", "default", "value"),
    [
        ("a,b:2", [], ["a", "b:2"]), ("1,2", [], [1, 2]), ("3", [], [3]), ("optax", [], ["optax"]), ("3", "", "3"),
        ("5,500", [1], [5, 500]), ("0, 10,", [1], [0, 10]), ("[a, b]", ["x"], ["a", "b"]), ("[]", [1], []),
        ("peaked:1,dirichlet:0.1", ["x"], ["peaked:1", "dirichlet:0.1"]), ("0.5,2", [1], [0.5, 2]),
        ("01,02", ["x"], ["01", "02"]), ("{'a':1,'b':2}", [{}], [{"a": 1, "b": 2}]),
        ("FALSE", True, False), (" no ", True, False), ("0", True, False), ("On", False, True), ("true", False, True),
        ("1,000", 4, 1000), ("1_000", 4, 1000), ("1e3", 4, 1000), ("007", 4, 7), ("0.5", 60, 0.5), ("None", 60, None),
        ("1e-3", None, 1e-3), ("FALSE", None, False), ("DeepSeek-V3", {}, "DeepSeek-V3"),
        ('{"renormalize": true}', {}, {"renormalize": True}), ("{'labels': [1,0]}", {}, {"labels": [1, 0]}),
    ],
)  # fmt: skip
def test_a_value_is_read_by_its_defaults_type(text, default, value):
    got = read("size", text, default)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "default"),
    [("maybe", True), ("2", True), ("", True), ("1,5", 4), ("1 000", 4), ("true", 4), ("ten", 4), ("1,000", 0.5),
     ("1,000", [1]), ("10,1,000", [1]), ("1,x", [1]), ("1 2", [1]), ("0,001", None), ("{k: 2}", {})],
)  # fmt: skip
def test_or_else_refused_by_name(text, default):
    with pytest.raises(ValueError, match=f"size cannot be {text!r}: ".replace("{", r"\{")):
        read("size", text, default)


@pytest.mark.parametrize("name", shipped.notebooks())
def test_the_command_on_a_page_gives_every_parameter_back(name):
    defaults = shipped.parameters(shipped.notebooks()[name])
    values = defaults | {"supports": {"k": [1, 2]}} if "supports" in defaults else defaults
    words = shlex.split(command(name, values))[3:]
    assert {key: read(key, text, defaults[key]) for key, text in zip(words[1::3], words[2::3])} == values
