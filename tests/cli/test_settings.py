"""A flag wins over a variable, which wins over the config file."""

import pytest

from trimtab.base.cli.commands import trimtab
from trimtab.features.recommend.options import RecommendOptions


@pytest.fixture
def report(run, usage):
    return lambda *words, **more: run("recommend", "--from", usage, "-ojson", *words, **more).report


def namespaces(report):
    return "".join(sorted(row["namespace"] for row in report["containers"]))


def test_each_setting_comes_from_the_highest_layer_that_has_it(report, config):
    config.write_text("history: 1d\nmin-cpu: 100m\nlimits: keep\n")
    found = report("--history", "3d", HISTORY="2d", MIN_CPU="200m", LIMITS="")["settings"]
    assert (found["history"], found["min_cpu"], found["limits"]) == ("3d", 0.2, "keep")
    assert found["strategy"] == "trimtab"


def test_a_switch_is_turned_either_way_by_each_layer(report, config):
    config.write_text("oom-protection: no\nallow-qos-change: yes\n")

    def switches(*words, **more):
        found = report(*words, **more)["settings"]
        return found["oom_protection"], found["allow_qos_change"]

    assert switches() == (False, True)
    assert switches(OOM_PROTECTION="true", ALLOW_QOS_CHANGE="0") == (True, False)
    flags = ("--no-oom-protection", "--allow-qos-change")
    assert switches(*flags, OOM_PROTECTION="true", ALLOW_QOS_CHANGE="0") == (False, True)


@pytest.mark.parametrize(
    ("text", "variables", "words", "wanted"),
    [
        ("namespace: [a, b]", {}, [], "ab"),
        ("namespace: a", {"NAMESPACE": "b,c"}, [], "bc"),
        ("namespace: a", {"NAMESPACE": "b\nc"}, [], "bc"),
        ("namespace: a", {"NAMESPACE": "b"}, ["-n", "c"], "c"),
        ("namespace: a", {"NAMESPACE": "b"}, ["-A"], "abc"),
        ("all-namespaces: true", {}, ["-n", "b"], "b"),
        ("namespace: a", {"ALL_NAMESPACES": "false"}, [], "a"),
    ],
)
def test_a_choice_of_namespaces_replaces_an_earlier_one(
    report, config, text, variables, words, wanted
):
    config.write_text(text)
    assert namespaces(report(*words, **variables)) == wanted


def test_a_source_replaces_an_earlier_one(report, config):
    config.write_text("demo: true")
    assert report()["cluster"]["source"] == "file"


def test_a_named_file_replaces_the_default_and_its_paths_start_beside_it(run, config, usage):
    config.write_text("history: 1d")
    named = usage.with_name("team.yaml")
    named.write_text(f"from: {usage.name}\noutput: json\n")
    for done in (run("recommend", "--config", named), run("recommend", CONFIG=named, DEMO="no")):
        assert (namespaces(done.report), done.report["settings"]["history"]) == ("abc", "14d")


@pytest.mark.parametrize(
    "content",
    [
        b"min_cpu: 0.25",
        b"--min-cpu: '250m'  # as the flag is spelled",
        b"\xef\xbb\xbfMin-CPU: 250m\r\n",
        "min-cpu: 250m\n".encode("utf-16"),
        "min-cpu: 250m\n".encode("utf-16-le"),
        "min-cpu: 250m  # Zoë saves 5 €\n".encode("cp1252"),
        b'{"min-cpu": 0.25, "history": null}',
        b"---\nmin-cpu: 250m\nwarm-up: 1d  # only backtest reads this\n---\n",
    ],
)
def test_a_config_file_reads_the_same_however_it_was_saved(report, config, content):
    config.write_bytes(content)
    assert report()["settings"]["min_cpu"] == 0.25


@pytest.mark.parametrize(
    ("content", "cause", "step"),
    [
        (b"histroy: 7d", "'histroy' is not a setting", "did you mean history?"),
        (b"history: 7d\n\tlimits: keep", "line 2: not valid YAML", "indent with spaces"),
        (b"namespace:\n\t- shop", "line 2: not valid YAML", "remove any tab"),
        (b"history:\xc2\xa07d\nlimits: keep", "line 2: not valid YAML", "no-break"),
        (b"cluster-label:\n  cluster:", "under cluster-label needs one value", "give it"),
        (b"history=7d", "must be one mapping", "`history: 7d`"),
        (b"history: 7d\n---\nlimits: keep", "must be one mapping", "`history: 7d`"),
        (b"history: 7d\nhistory: 8d", "line 2: 'history' is set twice", "keep one"),
        (b"min-cpu: 1\nmin_cpu: 2", "min-cpu is set twice", "keep one"),
        (b"history: [7d]", "history takes a single value", "fix it"),
        (b"gentle: perhaps", "gentle takes true or false", "fix it"),
        (b"cache-dir: ''", "cache-dir is empty", "give a path"),
        (b"tenant: caf\xe9", "tenant has a character that cannot be read", "save the file as"),
        (b"history: 7d\x07", "holds control characters", "remove them"),
        (b"namespace: [" + b"a," * 2**19 + b"]", "is over 1 MiB", "the right file"),
        (b"history: 7", "'7' is not a duration", "write it like 14d"),
        (b"strategy: best", "'best' is not one of", "trimtab, crane"),
        (b"output: xml", "'xml' is not an output format", "use one of table"),
        (b"history: " + b"[" * 500 + b"]" * 500, "nests over 64 levels", "flatten it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_config_file_is_named_with_the_cause_and_the_next_step(
    run, config, content, cause, step
):
    config.write_bytes(content)
    message = run("recommend", "--demo").refusal
    assert cause in message and step in message and str(config) in message


def test_a_named_config_file_must_exist(run, tmp_path):
    for path in (tmp_path / "missing.yaml", tmp_path):
        message = run("recommend", "--demo", "--config", path).refusal
        assert f"cannot read the config file {path}" in message


@pytest.mark.parametrize(
    "text",
    [
        "prometheus-token: 'hunter2",
        "prometheus-token:hunter2",
        "prometheus-token: *hunter2",
        "prometheus-header: [hunter2]",
        "prometheus-header: {X-Api-Key: [hunter2]}",
    ],
)
def test_a_refusal_does_not_quote_a_credential(run, config, text):
    config.write_text(text)
    message = run("recommend").refusal
    assert str(config) in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("flag", "value", "step"),
    [
        ("history", "7", "write it like 14d"),
        ("history", "900d", "give a shorter one"),
        ("at", "yesterday", "Unix seconds"),
        ("min-memory", "512", "512Mi"),
        ("max-cpu", "1m", "raise it"),
        ("cpu-risk", "5", "5%"),
        ("strategy", "best", "'crane'"),
        ("concurrency", "0", "from 1 to 64"),
        ("output", "xml", "'json'"),
    ],
)
def test_a_wrong_value_names_its_flag_or_variable(run, flag, value, step):
    variable = flag.upper().replace("-", "_")
    typed = run("recommend", f"--{flag}", value).refusal
    assert f"--{flag}" in typed and step in typed and "TRIMTAB_" not in typed
    inherited = run("recommend", **{variable: value}).refusal
    assert f"TRIMTAB_{variable}" in inherited and step in inherited


def test_every_flag_is_an_option_of_the_python_api_and_back():
    commands = (trimtab.commands[name] for name in ("recommend", "explain", "backtest", "doctor"))
    flags = {param.name for command in commands for param in command.params}
    assert flags - {"output", "config", "all_namespaces"} == set(RecommendOptions.keywords())


@pytest.mark.parametrize("line", ["source: prometheus", "source: heapster"])
def test_a_value_that_only_another_command_takes_is_left_to_that_command(run, config, line):
    without = run("top", "nodes")
    config.write_text(line)
    assert run("top", "nodes") == without


def test_a_value_that_no_command_takes_is_refused(run, config):
    config.write_text("source: graphite")
    done = run("top", "nodes")
    assert done.status == 2 and "'graphite' is not one of" in done.err


@pytest.mark.parametrize(
    "words",
    [
        ("recommend", "--concurrency"),
        ("top", "nodes", "--kubelet-port"),
        ("rebalance", "--max-evictions"),
    ],
)
def test_a_count_must_be_a_whole_number(run, words):
    done = run(*words, "2.7")
    assert done.status == 2 and f"{words[-1]}: '2.7' is not a whole number" in done.err


@pytest.mark.parametrize("command", ["rebalance", "pressure"])
def test_only_a_typed_flag_turns_a_plan_into_evictions(run, config, command):
    [flag] = (each for each in trimtab.commands[command].params if each.name == "apply")
    assert flag.envvar is None
    config.write_text("apply: true")
    assert "'apply' is not a setting" in run(command).refusal
