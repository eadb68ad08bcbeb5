"""Libraries that only some MLflow set-ups need."""

SERVICES = ("boto3", "botocore", "psycopg", "psycopg2")


def missing_extra(error: BaseException) -> str:
    """What to install, if `error` is the lack of such a library, and otherwise ""."""
    if not isinstance(error, ModuleNotFoundError) or error.name not in SERVICES:
        return ""
    return (
        f"{error.name} is not installed. To reach PostgreSQL or S3 directly, install this "
        "project with its services extra: pip install '.[services]' in its folder"
    )
