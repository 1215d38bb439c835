/*
 * Tells ThreadSanitizer of the hand-overs that it cannot see: an mbuf through its pool, the end of
 * a worker, and sem_clockwait(), which it does not intercept. Rings and QSBR are inline.
 */
#include <sanitizer/tsan_interface.h>
#include <semaphore.h>

#include <rte_launch.h>
#include <rte_mbuf.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
__typeof__(rte_pktmbuf_pool_create) __real_rte_pktmbuf_pool_create, __wrap_rte_pktmbuf_pool_create;
__typeof__(rte_eal_remote_launch) __real_rte_eal_remote_launch, __wrap_rte_eal_remote_launch;
__typeof__(rte_eal_mp_wait_lcore) __real_rte_eal_mp_wait_lcore, __wrap_rte_eal_mp_wait_lcore;
__typeof__(sem_clockwait) __real_sem_clockwait, __wrap_sem_clockwait;

const char *__tsan_default_suppressions(void);

/* A stub's worker uses another's record with no lock. engine/pipeline/fast_stub.c says why it may.
 */
const char *__tsan_default_suppressions(void)
{
    return "race:engine/pipeline/fast_stub.c\n";
}

static struct rte_mempool_ops real_ops;
static lcore_function_t *real_worker;

static int enqueue(struct rte_mempool *pool, void *const *objects, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        __tsan_release(objects[i]);
    return real_ops.enqueue(pool, objects, count);
}

static int dequeue(struct rte_mempool *pool, void **objects, unsigned count)
{
    int result = real_ops.dequeue(pool, objects, count);

    for (unsigned i = 0; result == 0 && i < count; i++)
        __tsan_acquire(objects[i]);
    return result;
}

struct rte_mempool *__wrap_rte_pktmbuf_pool_create(const char *name, unsigned count, unsigned cache,
                                                   uint16_t private_size, uint16_t room, int socket)
{
    struct rte_mempool *pool =
        __real_rte_pktmbuf_pool_create(name, count, cache, private_size, room, socket);

    if (pool && !real_ops.enqueue) {
        struct rte_mempool_ops *ops = rte_mempool_get_ops(pool->ops_index);

        real_ops = *ops;
        ops->enqueue = enqueue;
        ops->dequeue = dequeue;
    }
    return pool;
}

static int run_worker(void *argument)
{
    int result = real_worker(argument);

    __tsan_release(&real_worker);
    return result;
}

int __wrap_rte_eal_remote_launch(lcore_function_t *function, void *argument, unsigned lcore)
{
    if (!real_worker)
        real_worker = function;
    return __real_rte_eal_remote_launch(run_worker, argument, lcore);
}

void __wrap_rte_eal_mp_wait_lcore(void)
{
    __real_rte_eal_mp_wait_lcore();
    __tsan_acquire(&real_worker);
}

int __wrap_sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *until)
{
    int result = __real_sem_clockwait(semaphore, clock, until);

    if (result == 0)
        __tsan_acquire(semaphore);
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
