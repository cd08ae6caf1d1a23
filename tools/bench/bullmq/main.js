// BullMQ as a contender. The protocol and the names are those of ../work.
import { readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { FlowProducer, Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { describe, StagedError } from './load.js';

const setup = JSON.parse(process.argv[2]);
const pad = 'x'.repeat(setup.ArgBytes - '{"n":1000000,"pad":""}'.length);
const load = describe(setup);
const connection = new Redis(setup.Redis, { maxRetriesPerRequest: null, enableAutoPipelining: setup.AutoPipelining });
const pool = setup.Handler === 'update' && (await openPool());

// Node cannot map a file, so the tally is written back after each operation.
const tally = readFileSync(setup.Tally);
const saveTally = () => writeFileSync(setup.Tally, tally, { flag: 'r+' });

// What an operation does not need is never made, so that a cold start pays only for its own.
const lazy = (make, made) => () => (made ??= make());
const queue = lazy(() => new Queue(setup.Queue, { connection }));
const manualWorker = lazy(() => new Worker(setup.Queue, null, { connection, autorun: false }));

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

// BullMQ has no tenants, so a job's data carries its tenant.
function job(n) {
  const opts = {};
  if (setup.RemoveOnComplete) opts.removeOnComplete = true;
  if (setup.IDs) opts.jobId = load.id(n);
  if (setup.Priorities) opts.priority = setup.Priorities - load.priority(n); // 1 runs first
  if (setup.DelayMS) opts.delay = load.delay(n);
  if (load.attempts > 1) opts.attempts = load.attempts; // with no backoff, it retries at once
  return { name: load.kind(n), data: { n, pad, tenant: load.tenant(n) }, opts };
}

async function openPool() {
  const { Pool } = await import('pg');
  const max = Number(new URL(setup.Database).searchParams.get('pool_max_conns'));
  return new Pool({ connectionString: setup.Database, max });
}

async function handle({ name, data: { n } }) {
  if (name === 'parent') {
    if (!tally.subarray(0, setup.Jobs).includes(0)) tally[setup.Jobs]++;
    return;
  }
  if (setup.SleepMS) await sleep(setup.SleepMS[n % setup.SleepMS.length]);
  if (pool) {
    const text = 'UPDATE bench_documents SET reminded_at = now() WHERE id = $1 AND reminded_at IS NULL';
    await pool.query({ name: 'remind', text, values: [n] });
  }
  tally[n]++;
  if (setup.Handler === 'hang') {
    saveTally();
    await new Promise(() => {});
  }
  const failure = load.failure(n, tally[n]);
  if (failure) throw new StagedError(failure);
  if (setup.Handler === 'own-result') return { order: n };
}

async function drain(jobs) {
  const options = { connection, concurrency: setup.Concurrency || 1 };
  if (setup.Limits) {
    // These are work.ConcurrencyLimit and work.RateLimit.
    await queue().setGlobalConcurrency(10_000);
    options.limiter = { max: 1_000_000, duration: 1000 };
  }
  await new Promise((resolve, reject) => {
    const ended = () => --jobs === 0 && resolve();
    times(setup.Workers || 1, () =>
      new Worker(setup.Queue, handle, options)
        .on('completed', ended)
        .on('failed', (job, err) => {
          if (!(err instanceof StagedError)) reject(err);
          else if (job.attemptsMade >= load.attempts) ended();
        })
        .on('error', reject),
    );
  });
}

const ops = {
  async enqueue() {
    const size = setup.Batch || 1;
    let taken = 0;
    const caller = async () => {
      while (taken < setup.Jobs) {
        const from = taken;
        taken = Math.min(from + size, setup.Jobs);
        const batch = times(taken - from, (i) => job(from + i));
        await (size === 1 ? queue().add(batch[0].name, batch[0].data, batch[0].opts) : queue().addBulk(batch));
      }
    };
    await Promise.all(times(setup.Callers || 1, caller));
  },

  drain: () => drain(setup.Jobs),

  async 'fan-out'() {
    const children = times(setup.Jobs, (n) => ({ ...job(n), queueName: setup.Queue }));
    await new FlowProducer({ connection }).add({ name: 'parent', queueName: setup.Queue, data: {}, children });
    await drain(setup.Jobs + 1);
  },

  // The least that a function can do with BullMQ: one check for stalled jobs, then jobs until there is none.
  async invoke() {
    const token = 'invocation';
    let completed = 0;
    await manualWorker().moveStalledJobsToWait();
    for (let next = await manualWorker().getNextJob(token, { block: false }); next; completed++) {
      await handle(next);
      const [data, id] = await next.moveToCompleted(null, token);
      next = data && (await manualWorker().nextJobFromJobData(data, id, token));
    }
    return completed;
  },

  unfinished: () =>
    queue().getJobCountByTypes('wait', 'active', 'delayed', 'prioritized', 'waiting-children', ...(load.endsInFailures ? [] : ['failed'])),

  // This key lets one check for stalled jobs through every 30 s.
  'pass-minute': () => connection.del(`bull:${setup.Queue}:stalled-check`),
};

await connection.ping();
console.log('{}');
for await (const op of createInterface({ input: process.stdin })) {
  const start = performance.now();
  const Count = await ops[op]();
  const Seconds = (performance.now() - start) / 1000;
  saveTally();
  console.log(JSON.stringify({ Seconds, Count }));
}
process.exit(0);
