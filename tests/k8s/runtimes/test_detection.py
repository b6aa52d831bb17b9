"""Tests that a container's runtime and heap setting are read from its spec."""

import msgspec
import pytest

from trimtab.k8s.runtimes.rewriting import replace_token, token_for_size
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api

MI, GI = 2**20, 2**30
SECRET = {"secretKeyRef": {"name": "vault", "key": "options"}}
FROM_SECRET = [{"secretRef": {"name": "vault"}}]


def limit(divisor="0", resource="limits.memory"):
    return {"resourceFieldRef": {"resource": resource, "divisor": divisor}}


def container(line=None, image="shop/app:1", args=None, env_from=None, **variables):
    env = [
        {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
        for name, value in variables.items()
    ]
    command = line.split() if isinstance(line, str) else line
    fields = {"image": image, "command": command, "args": args, "env": env, "envFrom": env_from}
    spec = api.from_json({"containers": [{"name": "app", **fields}]}, api.PodSpec)
    return convert.pod_spec(spec).containers[0]


def shell(script, **fields):
    return container("/bin/sh -ec", args=[script], **fields)


@pytest.mark.parametrize(
    ("given", "name", "size"),
    [
        (container(JAVA_TOOL_OPTIONS="-Da=b -Xmx900m"), "jvm", 900 * MI),
        (container(KAFKA_HEAP_OPTS="-Xms1G -Xmx1G", image="bitnami/kafka"), "jvm", GI),
        (container(OUR_OWN="-XX:MaxHeapSize=1073741824"), "jvm", GI),
        (container("catalina.sh run", CATALINA_OPTS="-Xmx1g"), "jvm", GI),
        (container("java -cp a.jar -Xmx1g Main $(KEY)", KEY=SECRET), "jvm", GI),
        (container("tini -- /opt/bin/java -Xmx1g -XX:MaxRAMPercentage=75 -jar a"), "jvm", GI),
        (container(args=["-Xmx1g", "-jar", "a.jar"]), "jvm", GI),
        (container(HEAP="512", JAVA_OPTS="-Xmx$(HEAP)m -Dkey=$(KEY)", KEY=SECRET), "jvm", 512 * MI),
        (container("java $(MINE) -jar a.jar", MINE="-Xmx1g"), "jvm", GI),
        (container(JAVA_OPTS="-Xmx1g", env_from=FROM_SECRET), "jvm", GI),
        (container("java -XX:MaxRAM=2g -XX:MaxRAMPercentage=50 Main"), "jvm", GI),
        (shell('cd /app && exec java \\\n "$JAVA_OPTS" -jar a', JAVA_OPTS="-Xmx1g"), "jvm", GI),
        (shell("exec java -Xmx${HEAP} -jar a.jar", HEAP="1g"), "jvm", GI),
        (shell("export JAVA_OPTS='-Da=b -Xmx1g'; bin/server"), "jvm", GI),
        (container("/server", GOMEMLIMIT="700MiB"), "go", 700 * MI),
        (container(GOMEMLIMIT="1073741824"), "go", GI),
        (shell("GOMEMLIMIT=1GiB exec /server"), "go", GI),
        (container("npm start", NODE_OPTIONS="--max_old_space_size=512"), "node", 512 * MI),
        (container("node -r x --max-old-space-size=512 a.js"), "node", 512 * MI),
    ],
)
def test_a_stated_heap_is_read(given, name, size):
    assert (given.runtime.name, given.runtime.heap, given.runtime.size) == (name, "fixed", size)


@pytest.mark.parametrize(
    ("given", "share"),
    [
        (container(JDK_JAVA_OPTIONS="-XX:MaxRAMPercentage=75.0"), 0.75),
        (container(JAVA_OPTS="-XX:MaxRAMFraction=2"), 0.5),
        (container(GOMEMLIMIT=limit()), 1),
        (container(LIMIT=limit("1Mi"), GOMEMLIMIT="$(LIMIT)MiB"), 1),
        (container(LIMIT=limit("1Mi"), NODE_OPTIONS="--max-old-space-size=$(LIMIT)"), 1),
    ],
)
def test_a_share_of_the_limit_is_read(given, share):
    assert (given.runtime.heap, given.runtime.share) == ("share", share)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (container(image="registry:5000/eclipse-temurin:21-jre"), "jvm"),
        (container(image="gcr.io/distroless/java17-debian12@sha256:ab"), "jvm"),
        (container("java -jar a.jar", env_from=[{**FROM_SECRET[0], "prefix": "DB_"}]), "jvm"),
        (container(image="node:20-alpine"), "node"),
        (container("/server", GOMEMLIMIT="off"), "go"),
    ],
)
def test_a_runtime_without_flags_has_its_default_heap(given, name):
    assert (given.runtime.name, given.runtime.heap) == (name, "default")


@pytest.mark.parametrize(
    "given",
    [
        container(image="prom/node-exporter"),
        container(image="quay.io/calico/node:v3"),
        container(image="shop/javascript-docs"),
        container("/csi --mode node", env_from=FROM_SECRET),
        container(args=["node", "--endpoint=unix:///csi.sock"]),
        shell("echo java; ./run.sh"),
    ],
)
def test_other_containers_have_no_runtime(given):
    assert given.runtime is None


@pytest.mark.parametrize(
    ("given", "cause", "says"),
    [
        (container("java -Xmx2g Main", JAVA_TOOL_OPTIONS="-Xmx1g"), "set-twice", "-Xmx1g in JAVA"),
        (container(JAVA_OPTS="-Xmx1g -XX:MaxHeapSize=2g"), "set-twice", "two places"),
        (container(JAVA_OPTS=SECRET), "secret", "Secret vault"),
        (container(JAVA_OPTS="-Xmx1g $(MORE)", MORE=SECRET), "secret", "MORE"),
        (container(HEAP=SECRET, GOMEMLIMIT="$(HEAP)"), "secret", "HEAP"),
        (container("java -jar a.jar", env_from=FROM_SECRET), "secret", "envFrom"),
        (container("/app/start.sh", image="openjdk"), "script", "script"),
        (container("sh /start.sh", JAVA_TOOL_OPTIONS="-Xmx1g"), "script", "script"),
        (container("npm start"), "script", "script"),
        (container(image="elasticsearch:8"), "script", "image"),
        (container("java @jvm.options Main"), "script", "file"),
        (shell("java -Xmx$((MEM / 2))m Main"), "script", "computed"),
        (shell("java $(cat options) Main"), "script", "script"),
        (container(BPL_JVM_THREAD_COUNT="50"), "script", "Paketo"),
        (container("java -jar a.jar -Xmx1g"), "unreadable", "ignores"),
        (container("java -jar a.jar", JAVA_OPTS="-Xmx1g"), "unreadable", "ignores"),
        (container(JAVA_OPTS="-XX:-UseContainerSupport"), "unreadable", "node's memory"),
        (container(GOMEMLIMIT="700Mi"), "unreadable", "700Mi"),
        (container(GOMEMLIMIT=limit("1Mi")), "unreadable", "no usable size"),
        (container(GOMEMLIMIT=limit(resource="requests.memory")), "unreadable", "requests.memory"),
    ],
)
def test_a_heap_that_the_spec_does_not_settle_is_unknown(given, cause, says):
    assert (given.runtime.heap, given.runtime.cause) == ("unknown", cause)
    assert says in given.runtime.reason


def test_the_initial_heap_and_the_caps_outside_the_heap_are_read():
    options = "-Xms1g -Xmx2g -XX:MaxDirectMemorySize=256m -XX:MaxMetaspaceSize=128m"
    runtime = container(JAVA_OPTS=options).runtime
    assert [each.token for each in runtime.initial] == ["-Xms1g"]
    assert runtime.off_heap == 384 * MI


def test_nothing_of_a_variable_or_argument_is_kept_but_its_memory_flags():
    given = shell(
        "java -Dkey=hunter2 $PIN $JAVA_OPTS -jar a.jar hunter2",
        JAVA_OPTS="-Dkey=hunter2 -Xmx1g -Xmshunter2 @hunter2",
        PIN="4242",
        GOMEMLIMIT="hunter2",
    )
    stored = msgspec.json.encode(given).decode()
    assert "-Xmx1g" in stored
    assert "hunter2" not in stored
    assert "4242" not in stored


def test_variables_that_refer_to_each_other_are_read_once():
    assert container(JAVA_OPTS="$(A)", A="$(JAVA_OPTS) -Xmx1g").runtime.size == GI


@pytest.mark.parametrize(
    ("variable", "before", "after"),
    [
        ("JAVA_OPTS", "-Da=-Xmx2g  '-Xmx2g'\n-Db", "-Da=-Xmx2g  '-Xmx512m'\n-Db"),
        ("JAVA_OPTS", "-XX:MaxHeapSize=2147483648", "-XX:MaxHeapSize=512m"),
        ("GOMEMLIMIT", "2GiB", "512MiB"),
        ("NODE_OPTIONS", "--max_old_space_size=2048 -r x", "--max_old_space_size=512 -r x"),
    ],
)
def test_only_the_heap_flag_is_rewritten(variable, before, after):
    flag = container(**{variable: before}).runtime.flag
    assert replace_token(before, flag.token, token_for_size(flag, 512 * MI)) == after
