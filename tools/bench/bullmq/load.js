// The jobs of a load, by the rules of ../work/load.go. A test there checks that the two agree.
const seeds = { kind: 1, tenant: 2, priority: 3, failure: 4 };

function hash(x) {
  x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return (x ^ (x >>> 16)) >>> 0;
}

const draw = (n, seed, choices) => hash(hash(seed) + hash(n)) % choices;

export class StagedError extends Error {}

export function describe(load) {
  const pick = (n, seed, choices) => (!choices ? 0 : load.Shuffled ? draw(n, seed, choices) : n % choices);
  const attempts = { fail: 1, 'own-error': 1, 'some-fail-once': 3, 'mostly-fail': 3 }[load.Handler] ?? 0;
  const runs = (n) => {
    if (load.Handler === 'mostly-fail' && n % 10 !== 0) return attempts;
    return load.Handler === 'some-fail-once' && draw(n, seeds.failure, 20) === 0 ? 2 : 1;
  };
  return {
    attempts,
    endsInFailures: ['fail', 'own-error', 'mostly-fail'].includes(load.Handler),
    kind: (n) => `job${pick(n, seeds.kind, load.Kinds)}`,
    priority: (n) => pick(n, seeds.priority, load.Priorities),
    tenant: (n) => (load.Tenants ? `tenant-${pick(n, seeds.tenant, load.Tenants)}` : undefined),
    id: (n) => (load.IDs ? `order-${n}` : undefined),
    delay: (n) => (load.DelayMS ? load.DelayMS + ((n * 7919) % load.DelayMS) : 0),
    failure(n, run) {
      if (load.Handler === 'own-error') return `the provider does not know order ${n}`;
      const fails = load.Handler === 'fail' || (load.Handler === 'mostly-fail' && runs(n) > 1) || run < runs(n);
      return fails ? 'the provider answered 503 Service Unavailable' : undefined;
    },
  };
}
