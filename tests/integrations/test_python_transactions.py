"""`connection=`, on every driver that it takes."""

import asyncio
import gc
import inspect
import time
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from types import SimpleNamespace

import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy
import sqlmodel
from conftest import idemtoken
from idemtoken import AsyncIdemtoken, GrantLost, Idemtoken, NoEffect
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

OPERATION = {"scope": "pay", "subject": 42, "key": "k"}
INSERT = "INSERT INTO orders DEFAULT VALUES"


@orm.registry().mapped
class Order:
    __tablename__ = "orders"
    id = orm.mapped_column(sqlalchemy.Integer, primary_key=True)


@orm.registry().mapped_as_dataclass
class DataclassOrder:
    __tablename__ = "orders"
    # The flush then leaves `state` to be loaded when it is read.
    __mapper_args__ = {"eager_defaults": False}
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
    state: orm.Mapped[str] = orm.mapped_column(server_default="paid", init=False)


@orm.registry().mapped_as_dataclass
class OrderWithAnUnsetColumn:
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, init=False)
    state: orm.Mapped[str | None] = orm.mapped_column(default=None)


class PaidOrder(sqlmodel.SQLModel, table=True):
    __tablename__ = "orders"
    __table_args__ = {"schema": "public"}
    __mapper_args__ = {"eager_defaults": False}
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    state: str | None = sqlmodel.Field(default=None, sa_column_kwargs={"server_default": "paid"})


def engine(url, driver="psycopg2", make=sqlalchemy.create_engine, **options):
    return make(url.replace("postgres://", f"postgresql+{driver}://"), poolclass=sqlalchemy.NullPool, **options)


@contextmanager
def begun(psycopg2_connection):
    with psycopg2_connection:
        psycopg2_connection.cursor().execute("SELECT 1")
        yield


@asynccontextmanager
async def connected(driver, url):
    """Yields the connection, how it inserts an order, and how it opens a transaction."""
    if driver == "psycopg":
        with closing(psycopg.connect(url, row_factory=psycopg.rows.dict_row)) as db:
            yield db, lambda: db.execute(INSERT), db.transaction
    elif driver == "psycopg2":
        with closing(psycopg2.connect(url)) as db:
            yield db, lambda: db.cursor().execute(INSERT), lambda: begun(db)
    elif driver == "Session":
        with orm.Session(engine(url)) as db:
            yield db, lambda: db.add(Order()), db.begin
    elif driver == "Connection":
        with engine(url, "psycopg").connect() as db:
            yield db, lambda: db.exec_driver_sql(INSERT), db.begin
    elif driver == "async psycopg":
        db = await psycopg.AsyncConnection.connect(url)
        yield db, lambda: db.execute(INSERT), db.transaction
        await db.close()
    elif driver == "async pg":
        async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as db:
            yield db, lambda: db.execute(INSERT), db.transaction
    elif driver == "async Session":
        async with AsyncSession(engine(url, "asyncpg", create_async_engine)) as db:
            yield db, lambda: db.add(Order()), db.begin
    else:
        async with engine(url, "psycopg", create_async_engine).connect() as db:
            yield db, lambda: db.exec_driver_sql(INSERT), db.begin


@pytest.fixture
def shop(postgres, tmp_path):
    with idemtoken(tmp_path, STORE__URL=postgres) as service, psycopg.connect(postgres, autocommit=True) as database:
        database.execute("CREATE TABLE orders (id serial, state text DEFAULT 'paid')")
        yield SimpleNamespace(
            url=postgres,
            service=service,
            orders=lambda: database.execute("SELECT count(*) FROM orders").fetchone()[0],
            state=lambda operation=OPERATION: Idemtoken(service).status(operation)["state"],
        )


def once(shop, driver, operation, finish, outer=None, **options):
    """`outer` runs after `once`, inside a transaction of the caller's."""

    async def run():
        async with connected(driver, shop.url) as (db, insert, begin):

            async def async_work(_grant):
                if inspect.isawaitable(inserted := insert()):
                    await inserted
                return finish()

            if "async" in driver:
                async with begin() if outer else nullcontext():
                    outcome = await AsyncIdemtoken(shop.service).once(operation, async_work, connection=db, **options)
                    return outer(outcome) if outer else outcome
            with begin() if outer else nullcontext():
                idem = Idemtoken(shop.service)
                outcome = idem.once(operation, lambda _: (insert(), finish())[1], connection=db, **options)
                return outer(outcome) if outer else outcome

    return asyncio.run(run())


SYNC_DRIVERS = ["psycopg", "psycopg2", "Session", "Connection"]
DRIVERS = [*SYNC_DRIVERS, "async psycopg", "async pg", "async Session", "async Connection"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_order_and_its_completion_commit_together(shop, driver):
    def out_of_stock():
        raise NoEffect

    def stall_until_taken_over():
        time.sleep(1.2)
        return Idemtoken(shop.service).once(OPERATION | {"key": "slow"}, lambda _: "the rival's").result

    with pytest.raises(NoEffect):
        once(shop, driver, OPERATION, out_of_stock)
    with pytest.raises(GrantLost):
        once(shop, driver, OPERATION | {"key": "slow", "lease_seconds": 1, "renew": False}, stall_until_taken_over)
    found = once(shop, driver, OPERATION | {"key": "found"}, pytest.fail, find=lambda: 7)
    assert (found.result, found.replayed, shop.state(OPERATION | {"key": "found"})) == (7, True, "completed")
    assert shop.orders() == 0

    first, again = (once(shop, driver, OPERATION, lambda: {"name": "é'%s:0{}"}) for _ in range(2))
    assert (first.replayed, first.recorded, again.replayed, shop.orders()) == (False, True, True, 1)
    assert again.result == {"name": "é'%s:0{}"}

    first, again = (once(shop, driver, OPERATION | {"key": "big"}, lambda: "x" * 1_100_000) for _ in range(2))
    assert (len(first.result), first.result_kept, again.result_kept, shop.orders()) == (1_100_000, False, False, 2)


@pytest.mark.parametrize("driver", DRIVERS)
def test_inside_the_callers_transaction_nothing_is_recorded_until_it_commits(shop, driver):
    def inside(outcome):
        return outcome.recorded, shop.state(), shop.orders()

    assert once(shop, driver, OPERATION, lambda: 7, outer=inside) == (False, "granted", 0)
    assert (shop.state(), shop.orders()) == ("completed", 1)


@pytest.mark.parametrize("driver", SYNC_DRIVERS)
def test_no_effect_leaves_what_the_caller_wrote_before(shop, driver):
    async def run():
        async with connected(driver, shop.url) as (db, insert, begin):

            def out_of_stock(_grant):
                insert()
                raise NoEffect

            with begin():
                insert()
                with pytest.raises(NoEffect):
                    Idemtoken(shop.service).once(OPERATION, out_of_stock, connection=db)

    asyncio.run(run())
    assert (shop.state(), shop.orders()) == ("released", 1)


@pytest.mark.parametrize("driver", ["psycopg", "async pg"])
def test_a_database_that_is_not_the_store_is_refused_before_the_work(shop, postgres_server, driver):
    shop.url = f"{postgres_server}/template1"
    with pytest.raises(RuntimeError, match="must name this database"):
        once(shop, driver, OPERATION, pytest.fail)
    assert shop.state() == "released"


def test_what_cannot_be_driven_is_refused_before_the_claim(shop):
    with orm.Session(engine(shop.url)) as session:
        for connection in [
            engine(shop.url).raw_connection(),
            session.connection().connection,
            engine(shop.url),
            engine(shop.url, isolation_level="AUTOCOMMIT").connect(),
            orm.Session(sqlalchemy.create_engine("sqlite://")),
            AsyncSession(),
        ]:
            with pytest.raises(TypeError, match="connection must be"):
                Idemtoken(shop.service).once(OPERATION, pytest.fail, connection=connection)
    assert shop.state() == "unknown"


def test_work_that_commits_by_itself_is_completed_and_warned_of(shop, caplog):
    def with_connection(_grant):
        with db:
            db.cursor().execute(INSERT)
        return 7

    def with_commit(_grant):
        session.add(Order())
        session.commit()
        return 7

    with closing(psycopg2.connect(shop.url)) as db, orm.Session(engine(shop.url)) as session:
        session.connection()
        for key, (connection, work) in enumerate([(db, with_connection), (session, with_commit)], 1):
            Idemtoken(shop.service).once(OPERATION | {"key": key}, work, connection=connection)
            assert (shop.state(OPERATION | {"key": key}), shop.orders()) == ("completed", key)
            assert caplog.text.count("ended its own transaction") == key


def test_psycopgs_rollback_lets_the_lease_lapse(shop):
    def rolls_back():
        raise psycopg.Rollback

    leased = OPERATION | {"lease_seconds": 1, "wait_ms": 9000}
    with pytest.raises(RuntimeError, match="rolled its transaction back"):
        once(shop, "psycopg", leased, rolls_back)
    assert (once(shop, "psycopg", leased, lambda: 7).result, shop.orders()) == (7, 1)


@pytest.mark.parametrize("row", [DataclassOrder, PaidOrder])
def test_a_new_row_is_replayed_with_what_the_database_gave_it(shop, row):
    def place(session):
        session.add(order := row())
        return order

    async def place_and_commit(session):
        order = place(session)
        await session.commit()
        return order

    async def with_an_async_session():
        idem = AsyncIdemtoken(shop.service)
        async with AsyncSession(engine(shop.url, "asyncpg", create_async_engine)) as db:
            await idem.once(OPERATION | {"key": 2}, lambda _: place(db), connection=db)
            await idem.once(OPERATION | {"key": 3}, lambda _: place_and_commit(db), connection=db)
            # Nothing can load this one: it has expired, and its session was not passed.
            await idem.once(OPERATION | {"key": 4}, lambda _: place_and_commit(db))
            assert not db.in_transaction()

    idem = Idemtoken(shop.service)
    with orm.Session(engine(shop.url)) as db:
        idem.once(OPERATION | {"key": 1}, lambda _: place(db), connection=db)
    asyncio.run(with_an_async_session())
    *loaded, expired = (idem.once(OPERATION | {"key": key}, pytest.fail) for key in (1, 2, 3, 4))
    assert [outcome.result for outcome in loaded] == [{"id": id, "state": "paid"} for id in (1, 2, 3)]
    assert (expired.result_kept, shop.orders()) == (False, 4)


def test_an_async_row_that_has_not_expired_is_kept_without_its_session(shop):
    async def place(_grant):
        db.add(order := OrderWithAnUnsetColumn())
        await db.commit()
        return order

    async def order():
        async with db:
            await AsyncIdemtoken(shop.service).once(OPERATION, place)

    db = AsyncSession(engine(shop.url, "asyncpg", create_async_engine), expire_on_commit=False)
    asyncio.run(order())
    assert Idemtoken(shop.service).once(OPERATION, pytest.fail).result == {"id": 1, "state": None}


@pytest.mark.parametrize("driver", ["Session", "Connection", "async Session", "async Connection"])
def test_an_order_that_the_callers_transaction_rolls_back_is_logged(shop, driver, caplog):
    once(shop, driver, OPERATION | {"key": "committed"}, lambda: 7, outer=bool)
    gc.collect()
    assert not caplog.text
    with pytest.raises(ZeroDivisionError):
        once(shop, driver, OPERATION, lambda: 7, outer=lambda _: 1 / 0)
    assert (caplog.text.count("rolled back"), shop.state(), shop.orders()) == (1, "granted", 1)
    assert Idemtoken(shop.service).status(OPERATION)["attempt"] in caplog.text


def test_a_session_that_never_commits_and_a_savepoint_that_rolls_back_are_logged(shop, caplog):
    def order(key):
        Idemtoken(shop.service).once(OPERATION | {"key": key}, lambda _: session.add(Order()), connection=session)

    def logged():
        return caplog.text.count("rolled back")

    with orm.Session(engine(shop.url)) as session:
        # A query begins a transaction, so the commit is the caller's.
        session.get(Order, 1)
        order("closed")
    assert logged() == 1

    with orm.Session(engine(shop.url)) as session, session.begin():
        with session.begin_nested():
            order("released")
        undone = session.begin_nested()
        order("undone")
        undone.rollback()
        assert logged() == 2
    assert (logged(), shop.orders()) == (2, 1)

    session = orm.Session(engine(shop.url))
    session.get(Order, 1)
    order("dropped")
    session = None
    gc.collect()
    assert (logged(), shop.orders()) == (3, 1)
