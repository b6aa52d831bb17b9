import json

from click.testing import CliRunner

import trimtab.cli
from tests.cluster.snapshot.objects import wait_until_allowed


def run_doctor(kubeconfig, *flags):
    arguments = ["doctor", "--kubeconfig", kubeconfig, *flags]
    return CliRunner().invoke(
        trimtab.base.cli.commands.trimtab,
        list(map(str, arguments)),
        env={"COLUMNS": "80"},
        catch_exceptions=False,
    )


def diagnose(kubeconfig, *flags):
    """The checks by name. Also holds the exit status to them."""
    result = run_doctor(kubeconfig, *flags, "-o", "json")
    document = json.loads(result.stdout)
    failed = any(check["status"] == "failed" for check in document["checks"])
    assert (result.exit_code, document["ok"]) == (int(failed), not failed)
    for check in document["checks"]:
        assert check["fix"] or check["status"] in ("ok", "skipped"), check
    return {check["name"]: check for check in document["checks"]}


def with_status(checks, status):
    return {name for name, check in checks.items() if check["status"] == status}


def text_of(check):
    return " ".join([check["message"], *check["details"], check["fix"] or ""])


def apply_fix(api, manifests):
    """Returns once the rules hold."""
    applied = json.loads(api.kubectl("apply", "-f", "-", "-o", "json", stdin=manifests))["items"]
    for role, binding in zip(applied[::2], applied[1::2], strict=True):
        rule, account = role["rules"][0], binding["subjects"][0]
        resource, _, subresource = rule["resources"][0].partition("/")
        wait_until_allowed(
            api,
            account["namespace"],
            account["name"],
            verb=rule["verbs"][0],
            group=rule["apiGroups"][0],
            resource=resource,
            subresource=subresource,
            name=rule.get("resourceNames", [""])[0],
            namespace=role["metadata"].get("namespace"),
        )
