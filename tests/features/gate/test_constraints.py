import pytest

from tests.features.gate.helpers import budgets
from tests.support.paths import PROJECT
from trimtab import InputError
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.logic.templates import render

EXAMPLE = PROJECT / "examples" / "constraints.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_example_however_it_is_saved(encoding):
    text = EXAMPLE.read_text().replace("\n", "\r\n")
    assert budgets(text.encode(encoding), nodes=100) == {
        "coredns": Amounts(0.05, 64 * MI),
        "kube-proxy": Amounts(0.1, 60 * MI),
        "kube-apiserver": Amounts(2.5, 1312 * MI),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dns: {cpu: 1}", "'cpu' is not a limit; use cpuConstraint or memoryConstraint"),
        ("dns: {cpuConstraints: 1}", "did you mean cpuConstraint"),
        ("dns: {}", "dns has no limits"),
        ("dns: 50m", "dns has no limits"),
        ("dns:\n  cpuConstraint:\n", "has no value"),
        ("cpuConstraint: 1", "not under a container's name"),
        ("dns: {cpuConstraint: 1, CPUConstraint: 2}", "set twice"),
        ("dns: {cpuConstraint: 1}\ndns: {cpuConstraint: 2}", "set twice"),
        ("dns: {cpuConstraint: 0}", "every limit is 0"),
        ("dns-1/dns: {cpuConstraint: 1}", "without its pod"),
        ("dns: {cpuConstraint: 1}\n---\nweb: {cpuConstraint: 1}", "one mapping"),
        ("- dns", "one mapping"),
        ("# nothing\n", "one mapping"),
        *(
            (f"dns:\n  cpuConstraint: {value}", "like 0.25 or 250m")
            for value in ("50M", "50Mi", "-1", ".inf", "nan", "0,5", "1e999", "[1]", "true")
        ),
        *(
            (f"dns:\n  memoryConstraint: {value}", "like 31457280 or 30Mi")
            for value in ("30m", "30MB", "010", "1,000", "{{.Pods}}")
        ),
        ("dns:\n  cpuConstraint: {{DefaultParam .nodes 9}}", "did you mean .Nodes"),
        ("dns:\n  cpuConstraint: {{if $.Node}}1{{else}}9{{end}}", "did you mean .Nodes"),
        ("dns:\n  cpuConstraint: {{Nope}}", "line 2: function 'Nope' not defined"),
        ("dns:\n  cpuConstraint: {{RandInt}}", "line 2: .*RandInt.*not available"),
        ('{{IncludeFile "x"}}', "IncludeFile.*not available"),
        (b"dns: {cpuConstraint: 1} # caf\xe9", "save it as UTF-8"),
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
        ('{{$x := "&"}}{{range 60}}{{$x = js $x}}{{end}}', "not available"),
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


def test_the_functions_that_the_vectors_leave_out():
    text = '{{Seq 2}} {{SliceOfZeros 1}} {{Concat "a" "b"}} {{print 1 2 "x" 3}} {{len (Loop 3)}}'
    text += ' {{index (StringSplit "a,b") 1}} {{printf "%d%%100" 5}}'
    assert render(text, 1) == "[0 0] [0] ab 1 2x3 3 b 5%100"
