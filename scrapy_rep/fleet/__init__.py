"""A queue for scrapy-redis, in which a request stays in Redis until its host is ready.

Redis has a queue for each origin. A worker *claims* a few requests at a time, and has a *lease* on
each until its download has ended and what its callback yields is queued. If the worker dies, the
others return its requests to their queues.

Redis only decides which worker gets a request. That worker's pacer decides when it goes, as in any
crawl. While one request of an origin waits in the downloader, the worker *withholds* the origin's
queue from all workers. Once that request is admitted, the worker *files* the queue: as free, or by
the time of its next turn. Those times only steer the work. The store is what keeps the delay.

    queue.py          what scrapy-redis's scheduler calls
    worker.py         the leases of one crawl, and when that crawl is done
    claims.py         which requests to claim, and withholding and filing their queues
    dupefilter.py     marks a request as seen and stores it, in one step
    records.py        what workers remember together, for deferral and Clean-param
    shared_queue.py   the calls to Redis, which runs queue.lua
"""
