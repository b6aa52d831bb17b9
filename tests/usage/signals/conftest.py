from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.apply.conftest import new_shop, plain_kubeconfig, shop  # noqa: F401 (fixtures)
