"""Holds what trimtab knows about each runtime. `metrics.py` has the names of their metrics.

To add a runtime, add its name to `RuntimeName`, and a row to `RUNTIMES`.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from trimtab.k8s.runtimes.model import FlagRole, RuntimeName

_MI, _GI = 2**20, 2**30
NO_CONTAINER_SUPPORT = "-XX:-UseContainerSupport"


class FlagSyntax(NamedTuple):
    name: str
    role: FlagRole
    prefix: str  # a regular expression for all that comes before the value
    value: Literal["size", "percent", "fraction"] = "size"


@dataclass(frozen=True, kw_only=True)
class DefaultHeap:
    """How a runtime derives its largest heap from the memory limit."""

    share: float
    least: float
    most: float = math.inf
    small_share: float | None = None  # it applies instead, for as long as it gives under `least`


@dataclass(frozen=True, kw_only=True)
class RuntimeRules:
    title: str
    programs: tuple[str, ...] = ()  # the executables that are the runtime itself
    launchers: tuple[str, ...] = ()  # the executables that start it with flags of their own
    images: str  # a regular expression for the last part of an image's name
    launcher_images: str = "(?!)"  # the same, for images whose start script chooses a heap
    variables: tuple[str, ...]  # those that the runtime reads itself
    launcher_variables: tuple[str, ...] = ()  # those that only a start script passes on
    telltale_variables: tuple[str, ...] = ()  # they show the runtime, but hold no flags
    flags: tuple[FlagSyntax, ...] = ()  # without any, the variable's whole value is the heap
    units: Mapping[str, int]  # the suffixes of a size
    mebibytes: str  # the suffix with which trimtab writes a size
    option_files: str = (
        "(?!)"  # a regular expression for the start of a word that names such a file
    )
    options_with_value: tuple[str, ...] = ()  # their value is the next word
    default: DefaultHeap | None = None  # None if nothing bounds the heap
    room: float  # the heap that is collected at a usual rate, as a multiple of the live data
    overhead: float  # the usual memory outside the heap
    overhead_share: float  # of the heap, on top of that, for the collector's own structures
    fills_heap: bool = False  # it grows into its whole heap, however little data is live


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


RUNTIMES: Mapping[RuntimeName, RuntimeRules] = {
    "jvm": RuntimeRules(
        title="JVM",
        programs=("java",),
        launchers=_words("catalina.sh standalone.sh kafka-server-start.sh kc.sh run-java.sh"),
        images=r"(.*[-_])?(java|(open)?jdk|jre|temurin|(amazon)?corretto|zulu|sapmachine|semeru)"
        r"[0-9]*([-_](?!operator|exporter).*)?|tomcat|jetty",
        launcher_images="(cp-)?(kafka|zookeeper)|elasticsearch|opensearch|logstash|cassandra|solr"
        "|keycloak|wildfly|jenkins|sonarqube|nexus3|neo4j|trino|spark|flink|activemq.*|pulsar",
        variables=_words("JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS"),
        launcher_variables=_words(
            "JAVA_OPTS JAVA_OPTIONS JAVA_OPTS_APPEND JAVA_ARGS JVM_OPTS JVM_OPTIONS JVM_ARGS "
            "JVM_FLAGS JVMFLAGS JVM_EXTRA_OPTS CATALINA_OPTS ES_JAVA_OPTS OPENSEARCH_JAVA_OPTS "
            "LS_JAVA_OPTS KAFKA_HEAP_OPTS KAFKA_OPTS SOLR_JAVA_MEM JAVA_OPTS_KC_HEAP "
            "JENKINS_JAVA_OPTS SERVER_JVMFLAGS INSTALL4J_ADD_VM_PARAMS PULSAR_MEM"
        ),
        telltale_variables=_words("JAVA_HOME SPRING_PROFILES_ACTIVE"),
        flags=(
            FlagSyntax("-Xmx", "max", "-Xmx|-XX:MaxHeapSize="),
            FlagSyntax("-XX:MaxRAMPercentage", "max", "-XX:MaxRAMPercentage=", "percent"),
            FlagSyntax("-XX:MaxRAMFraction", "max", "-XX:MaxRAMFraction=", "fraction"),
            FlagSyntax("-XX:MinRAMPercentage", "small-max", "-XX:MinRAMPercentage=", "percent"),
            FlagSyntax("-XX:MaxRAM", "ram", "-XX:MaxRAM="),
            FlagSyntax(NO_CONTAINER_SUPPORT, "ram", NO_CONTAINER_SUPPORT),
            FlagSyntax("-Xms", "initial", "-Xms|-XX:InitialHeapSize=|-XX:MinHeapSize="),
            FlagSyntax(
                "-XX:InitialRAMPercentage", "initial", "-XX:InitialRAMPercentage=", "percent"
            ),
            FlagSyntax("-XX:MaxDirectMemorySize", "off-heap", "-XX:MaxDirectMemorySize="),
            FlagSyntax("-XX:MaxMetaspaceSize", "off-heap", "-XX:MaxMetaspaceSize="),
        ),
        units={"": 1}
        | {case: 1024**n for n, unit in enumerate("kmgt", 1) for case in (unit, unit.upper())},
        mebibytes="m",
        option_files="@(?!@)|-XX:Flags=|-XX:VMOptionsFile=",
        options_with_value=_words(
            "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules "
            "--add-opens --add-exports --add-reads --patch-module --enable-native-access -jar"
        ),
        default=DefaultHeap(share=0.25, least=96 * _MI * 1.3, small_share=0.5),
        room=2.5,  # Serial, the collector of a small JVM, keeps live data in two thirds of the heap
        overhead=160 * _MI,
        overhead_share=0.08,
        fills_heap=True,
    ),
    "go": RuntimeRules(
        title="Go",
        images="golang",
        variables=("GOMEMLIMIT",),
        telltale_variables=("GOGC",),  # GOMAXPROCS is common, and says nothing about memory
        units={"": 1, "B": 1, "KiB": 2**10, "MiB": _MI, "GiB": _GI, "TiB": 2**40},
        mebibytes="MiB",
        room=2.5,
        overhead=16 * _MI,
        overhead_share=0.1,
    ),
    "node": RuntimeRules(
        title="Node.js",
        programs=("node", "nodejs"),
        launchers=_words("npm npx yarn pnpm pm2-runtime"),
        images=r"node|nodejs[0-9]*(-(debian)?[0-9]+)?(-minimal)?",
        variables=("NODE_OPTIONS",),
        telltale_variables=("NODE_ENV",),
        flags=(
            FlagSyntax("--max-old-space-size", "max", "--?max[-_]old[-_]space[-_]size="),
            FlagSyntax("--max-heap-size", "max", "--?max[-_]heap[-_]size="),
            FlagSyntax(
                "--max-old-space-size-percentage",
                "max",
                "--max[-_]old[-_]space[-_]size[-_]percentage=",
                "percent",
            ),
        ),
        units={"": _MI},
        mebibytes="",
        options_with_value=_words("-r --require --import --loader -C --conditions --env-file"),
        # From a limit of 15Gi the most is 4Gi, so this errs on the side of a smaller heap.
        default=DefaultHeap(share=0.5, least=256 * _MI, most=2 * _GI),
        room=2,  # its metrics count garbage as live data
        overhead=128 * _MI,
        overhead_share=0.1,
    ),
}

# Other projects' images that are named like a runtime's.
OTHER_IMAGES = re.compile(r"(.*/)?(calico|kindest)/node")

# Images and programs that run none of these runtimes, though `envFrom` often gives them a ConfigMap
# that they share with one.
OTHER_SOFTWARE = re.compile(
    r"nginx(-unprivileged)?|httpd|haproxy|envoy|redis(-server)?|valkey|memcached|postgres(ql)?"
    r"|mysql|mariadb|python[0-9.]*|gunicorn|uvicorn|celery|ruby|php(-fpm)?"
)

# Paketo's memory calculator refuses to start a JVM unless the limit holds the heap and these: 240Mi
# of code cache, 250 stacks of 1Mi, 10Mi of direct memory, and a metaspace that it sizes by the
# number of classes. 128Mi is enough for about 20,000.
PAKETO_OFF_HEAP = (240 + 250 + 10 + 128) * _MI
PAKETO_VARIABLES = ("BPL_JVM_", "BPL_JAVA_", "BPL_SPRING_")  # prefixes

FLAG_VARIABLES: Mapping[str, RuntimeName] = {
    variable: name
    for name, rules in RUNTIMES.items()
    for variable in (*rules.variables, *rules.launcher_variables)
}
KNOWN_VARIABLES: Mapping[str, RuntimeName] = {
    **FLAG_VARIABLES,
    **{each: name for name, rules in RUNTIMES.items() for each in rules.telltale_variables},
}
