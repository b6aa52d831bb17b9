"""Signs requests for Amazon Managed Service for Prometheus."""

import asyncio
from collections.abc import Mapping

from trimtab.base.errors import InputError, SourceError

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session
except ImportError:
    raise InputError(
        "--sigv4-region needs botocore; install trimtab with its `aws` extra"
    ) from None

_SERVICE = "aps"


class SigV4:
    """Signs with AWS's usual chain of credentials, which refreshes those that expire."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._session = Session()
        self._one_at_a_time = asyncio.Lock()

    async def authorize(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        async with self._one_at_a_time:
            return await asyncio.to_thread(self._sign, AWSRequest(method, url, data=body or b""))

    async def rejected(self, sent: Mapping[str, str]) -> bool:
        self._session = Session()  # a credentials file is read only once per session
        return True

    def _sign(self, request: AWSRequest) -> Mapping[str, str]:
        try:
            credentials = self._session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:  # the last: still expired
            raise SourceError(
                f"cannot get AWS credentials ({type(error).__name__}); "
                "check them with `aws sts get-caller-identity`"
            ) from None
        if not frozen:
            raise InputError("found no AWS credentials; set AWS_PROFILE or log in with the AWS CLI")
        SigV4Auth(frozen, _SERVICE, self._region).add_auth(request)
        return dict(request.headers.items())
