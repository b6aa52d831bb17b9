import pytest

from trimtab.features.doctor.logic.checks import version_check


@pytest.mark.parametrize(
    ("version", "status"),
    [
        ("v1.29.3-eks-adc7111", "ok"),
        ("v1.9.0+k3s1", "warning"),
        ("dev", "skipped"),
        (None, "skipped"),
    ],
)
def test_versions_as_distributions_spell_them(version, status):
    assert version_check(version).status == status
