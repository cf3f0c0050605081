import type { NodeSettings } from '../model/config.js';
import type { EndedTask, Task } from '../model/task.js';

export interface Ranking {
  readonly evict: NodeSettings['evict'];
  /** How much a task takes of what is short. */
  readonly weight: (task: Task) => number;
  /** Every task: under "fair", a user's running logs count toward what that user holds. */
  readonly all: () => Iterable<Task>;
}

/** Those of `candidates` that would ease a shortage, in the order to evict them. The caller stops once it has enough. */
export function evictionOrder(candidates: readonly EndedTask[], ranking: Ranking): Iterable<EndedTask> {
  const { evict, weight } = ranking;
  const oldestFirst = candidates.filter((task) => weight(task) > 0).sort(byAge);
  if (evict === 'oldest' || oldestFirst.length < 2) {
    return oldestFirst;
  }
  return evict === 'largest'
    ? oldestFirst.sort((a, b) => weight(b) - weight(a))
    : fromHeaviestUser(oldestFirst, ranking);
}

function byAge(a: EndedTask, b: EndedTask): number {
  return a.finishedAtMs - b.finishedAtMs || (a.id.name < b.id.name ? -1 : 1);
}

function* fromHeaviestUser(oldestFirst: EndedTask[], { all, weight }: Ranking): Generator<EndedTask> {
  const users = new Map<string, { holds: number; newestFirst: EndedTask[] }>();
  for (const task of oldestFirst.toReversed()) {
    const user = users.get(task.who.user) ?? { holds: 0, newestFirst: [] };
    users.set(task.who.user, user);
    user.newestFirst.push(task);
  }
  for (const task of all()) {
    const user = users.get(task.who.user);
    if (user) {
      user.holds += weight(task);
    }
  }
  while (users.size > 0) {
    const [name, heaviest] = [...users].reduce((a, b) => (b[1].holds > a[1].holds ? b : a));
    const task = heaviest.newestFirst.pop();
    if (task) {
      heaviest.holds -= weight(task);
      yield task;
    } else {
      users.delete(name);
    }
  }
}
