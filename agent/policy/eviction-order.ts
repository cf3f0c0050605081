import type { NodeSettings } from '../model/config.js';
import type { Task } from '../model/task.js';
import { type Shortfall, weightOf } from './space.js';

/**
 * Those of `candidates` that would ease a shortfall, in the order to evict them. The caller stops once it has enough.
 * `all` is every task: under "fair" a user's running logs count toward what that user holds.
 */
export function evictionOrder<Candidate extends Task>(
  candidates: Candidate[],
  all: Task[],
  shortfall: Shortfall,
  evict: NodeSettings['evict'],
): Iterable<Candidate> {
  const weight = (task: Task): number => weightOf(task, shortfall);
  const oldestFirst = candidates.filter((task) => weight(task) > 0).sort(byAge);
  if (evict === 'oldest') {
    return oldestFirst;
  }
  if (evict === 'largest') {
    return oldestFirst.sort((a, b) => weight(b) - weight(a));
  }
  return fromHeaviestUser(oldestFirst, all, weight);
}

function byAge(a: Task, b: Task): number {
  return a.finishedAtMs - b.finishedAtMs || (a.who.id < b.who.id ? -1 : 1);
}

function* fromHeaviestUser<Candidate extends Task>(
  oldestFirst: Candidate[],
  all: Task[],
  weight: (task: Task) => number,
): Generator<Candidate> {
  const users = new Map<string, { holds: number; newestFirst: Candidate[] }>();
  for (const task of oldestFirst.toReversed()) {
    const user = users.get(task.who.user) ?? { holds: 0, newestFirst: [] };
    users.set(task.who.user, user);
    user.newestFirst.push(task);
  }
  for (const task of all) {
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
