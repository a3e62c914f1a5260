"""However work is shared out, no more threads run than BLAS was allowed."""

from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayes_basis._threads import map_threads, single_threaded_blas, thread_count


def blas():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(params=[1, 2])
def allowed(request):
    with threadpool_limits(request.param):
        yield request.param


def test_workers_share_the_allowance_and_start_no_threads_of_their_own(allowed):
    def work(_):
        inner = map_threads(lambda _: get_ident(), range(4))
        return get_ident(), blas(), set(inner) == {get_ident()}

    threads, pools, alone = zip(*map_threads(work, range(20)), strict=True)
    assert len(set(threads)) <= allowed and all(alone)
    assert set().union(*pools) == {1} and blas() == {allowed}


def test_the_allowance_survives_nesting_and_errors(allowed):
    with pytest.raises(ZeroDivisionError), single_threaded_blas():
        assert (thread_count(), blas()) == (allowed, {1})
        map_threads(lambda x: 1 / x, [1, 0, 2])
    assert (thread_count(), blas()) == (allowed, {allowed})


def test_work_on_a_users_own_threads_stays_there(allowed):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(thread_count).result() == 1
