"""A Redis or a store's folder that fails over, loses its data, or is set up badly."""

import shutil

import pytest

from ..crawling import Crawl, crawl
from ..servers import Reply, gaps, wait_until


@pytest.mark.parametrize("role", ["sharing", "history"])
def test_a_deleted_folder_is_one_error_and_the_crawl_goes_on(serve, store, tmp_path, role):
    site, folder = serve("Crawl-delay: 0.1"), tmp_path / "store"
    settings = {"REP_STORE_DIR": str(folder), **(store.settings if role == "history" else {})}
    assert not crawl([site.url()], settings).logged("", "ERROR")

    def delete(hit):
        shutil.rmtree(folder.rename(tmp_path / "deleted"))
        return Reply()

    site.routes["/p2"] = delete
    result = crawl(site.urls(10), settings)
    [error] = result.logged("", "ERROR")
    assert str(folder) in error and "is lost: the history" in error
    assert (len(result.pages), min(gaps(site)) >= 0.1) == (10, True)
    assert role == "history" or (folder / "store.sqlite3").exists()
