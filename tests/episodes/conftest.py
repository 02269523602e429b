import os
import secrets

import pytest
import sqlalchemy as sa

from cfprob.episodes import Ledger


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where a new ledger can go, on each kind of database."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'ledger.db'}"
        return
    if "CFPROB_TEST_POSTGRES" not in os.environ:
        pytest.skip("CFPROB_TEST_POSTGRES does not name a PostgreSQL database; .ci/run starts one")
    url = sa.make_url(os.environ["CFPROB_TEST_POSTGRES"]).set(drivername="postgresql+psycopg")
    schema = f"test_{secrets.token_hex(6)}"
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        yield url.update_query_dict({"options": f"-csearch_path={schema}"}).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def ledger():
    with Ledger(":memory:") as ledger:
        yield ledger
