import pytest

from tests.features.gate.helpers import budgets, written
from tests.support.paths import PROJECT
from trimtab import InputError
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.logic.templates import render
from trimtab.features.gate.readers.files import ConstraintsFile

EXAMPLE = PROJECT / "examples" / "constraints.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_example_however_it_is_saved(encoding):
    text = f"# café\n{EXAMPLE.read_text()}".replace("\n", "\r\n")
    assert budgets(text.encode(encoding), nodes=100) == {
        "coredns": Amounts(0.05, 64 * MI),
        "coredns/coredns": Amounts(),
        "coredns/coredns total": Amounts(memory=128 * MI),
        "kube-proxy": Amounts(0.1, 60 * MI),
        "kube-apiserver": Amounts(2.5, 1312 * MI),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dns: 50m", "dns has no limits"),
        ("cpuConstraint: 1", "not under a container's name"),
        ("- dns", "one mapping"),
        ('// budgets\n{"dns": {"cpuConstraint": 1}}', "start a comment with #"),
        ("", "one mapping"),
        *(
            (f"dns:\n  cpuConstraint: {value}", "like 0.25 or 250m")
            for value in ("50M", "50Mi", ".inf", "nan", "0,5", "1e999", "[1]", "true")
        ),
        *(
            (f"dns:\n  memoryConstraint: {value}", "like 31457280 or 30Mi")
            for value in ("30m", "30MB", "1,000", "{{.Pods}}")
        ),
        ("dns:\n  cpuConstraint: {{DefaultParam .nodes 9}}", "did you mean .Nodes"),
        ("dns:\n  cpuConstraint: {{if $.Node}}1{{else}}9{{end}}", "did you mean .Nodes"),
        ("dns:\n  cpuConstraint: {{Nope}}", "line 2: function 'Nope' not defined"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        budgets(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{range 100000000000}}{{end}}", "iteration budget"),
        ("{{range Loop 4000}}{{range Loop 4000}}{{end}}{{end}}", "iteration budget"),
        ("{{range 9000}}" + "{{$x := 1}}" * 100 + "{{end}}", "iteration budget"),
        ("{{Loop 1e18}}", "longer than"),
        *(
            ('{{$x := "aa"}}{{range 60}}{{$x = ' + call + "}}{{end}}", "longer than")
            for call in ("print $x $x", "println $x $x", "Concat $x $x", 'printf "%x" $x')
        ),
        ('{{$x := "&"}}{{range 60}}{{$x = js $x}}{{end}}', "calls js"),
        *(
            (f'{{{{printf "{verb}" 999999999 1}}}}', "widths")
            for verb in ("%0999999999d", "%*d", "%.999999f", "%[1]d%[1]d")
        ),
        ("{{$x := 2}}{{range 60}}{{$x = MultiplyInt $x $x}}{{end}}", "out of range"),
        ("{{" + "9" * 5000 + "}}", "out of range"),
        ("{{$x := Loop 4000}}{{range 400}}{{$x}}{{end}}", "output character budget"),
        ('{{define "a"}}{{template "a"}}{{template "a"}}{{end}}{{template "a"}}', "depth"),
        ("{{" + "(" * 5000 + "1" + ")" * 5000 + "}}", "nesting"),
        ("{{if 1}}" * 3000 + "{{end}}" * 3000, "nesting"),
        ("{{1}}" * 20_000, "64 KiB"),
        ("{{.Nodes.real}}", "not allowed"),
    ],
    ids=lambda value: value[:40],
)
def test_a_template_cannot_loop_or_grow_without_bound(text, cause):
    with pytest.raises(InputError, match=cause):
        render(text, 1)


@pytest.mark.parametrize(
    ("text", "cpu", "code", "words"),
    [
        ("dns: {cpuConstraint: 1, owner: [me]}", 1, "not-carried-out", "'owner'"),
        ("dns: {cpuConstraint: 1, memoryConstraint: }", 1, "unchecked-limit", "no value"),
        ("dns: {cpuConstraint: 1}\nweb: {}", 1, "not-carried-out", "web has no limits"),
        ("dns: {cpuConstraint: 1}\ndns: {cpuConstraint: 2}", 2, "not-carried-out", "twice"),
        ("dns: {cpuConstraint: 1, CPUConstraint: 2}", 1, "not-carried-out", "twice"),
        ("dns: {cpuConstraint: 010}", 8, "not-carried-out", "read as 8"),
        ("dns: {cpuConstraint: 0x10}", 16, "not-carried-out", "read as 16"),
        ("dns: {cpuConstraint: 1, nemoryConstraint: 1}", 1, "unchecked-limit", "mean memoryCon"),
        ("dns: {cpuConstraint: 1, memory: 1}", 1, "unchecked-limit", "mean memoryConstraint"),
        ("dns: {cpuConstraint: 1}\n---\nweb: {cpuConstraint: 1}", 1, "unchecked-limit", "first"),
        ("dns: {cpuConstraint: 1}\na b: {cpuConstraint: 1}", 1, "unchecked-limit", "WORKLOAD/"),
        ("dns: {cpuConstraint: -1}", None, "unchecked-limit", "negative"),
        ("dns: {cpuConstraint: 0}", None, "unchecked-limit", "sets no limit"),
        ("# nothing\n", None, "unchecked-limit", "sets no limit"),
        ("dns:\n  cpuConstraint: {{RandInt 3}}", None, "unchecked-limit", "calls RandInt"),
        ('{{IncludeFile "x"}}', None, "unchecked-limit", "calls IncludeFile"),
        ('dns:\n  cpuConstraint: {{ExpandEnv "$WORD"}}', None, "unchecked-limit", "WORD"),
    ],
)
def test_what_clusterloader2_accepts_loads_with_a_note(text, cpu, code, words, monkeypatch):
    monkeypatch.setenv("WORD", "secret")
    file = ConstraintsFile(written(text))
    assert file.budgets(1).get("dns", Amounts()).cpu == cpu
    assert file.notes[0].code == code and words in file.notes[0].message
    assert "secret" not in str(file.notes)


def test_a_limit_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("CORES", "2")
    assert budgets('dns:\n  cpuConstraint: {{ExpandEnv "${CORES}$UNSET"}}')["dns"].cpu == 2


def test_the_functions_that_the_vectors_leave_out():
    text = '{{Seq 2}} {{SliceOfZeros 1}} {{Concat "a" "b"}} {{print 1 2 "x" 3}} {{len (Loop 3)}}'
    text += ' {{index (StringSplit "a,b") 1}} {{printf "%d%%100" 5}}'
    assert render(text, 1) == "[0 0] [0] ab 1 2x3 3 b 5%100"
