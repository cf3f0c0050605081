/** How V8 collects garbage here. Flags that change the way it collects are not safe to set while it runs. */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

/** Left alone, it grows its heaps to twice the inventory. */
const SMALL_HEAPS = ['--semi-space-growth-factor=1', '--heap-growing-percent=15'];
/** Its helper threads have the usual priority, so beside a flood the guard would wait for them. In a pass they only contend. */
const NO_HELPERS = '--no-parallel-scavenge';
/** Gives every context that is made afterwards a `gc`. */
const ON_REQUEST = '--expose-gc';
/** Watches of so many tasks hold about 10 MiB. */
const MANY_TASKS = 2000;
/** The first leaves a few objects on every page. The second moves them together, and only that gives the pages back. */
const COLLECTIONS = 2;

/** A process that is soon over saves time by taking more memory. */
export function tuneCollector(life: 'short' | 'long'): void {
  const flags = life === 'long' ? [...SMALL_HEAPS, NO_HELPERS, ON_REQUEST] : [NO_HELPERS];
  const tune = (): void => flags.forEach((flag) => setFlagsFromString(flag));
  tune();
  // The start of a thread undoes some of it.
  process.on('worker', (worker) => worker.once('online', tune));
}

/** V8 collects only while a thread allocates. A guard that falls quiet after a burst of tasks would keep their memory. */
export class BurstCollector {
  private mostTasks = 0;
  private collectionsDue = 0;

  noteTasks(tasks: number): void {
    this.mostTasks = Math.max(this.mostTasks, tasks);
  }

  /** It waits until few tasks are left, since the pause grows with what is still in use. A call pauses at most once. */
  collectIfOver(tasks: number): void {
    if (tasks >= MANY_TASKS) {
      return;
    }
    if (this.mostTasks - tasks > MANY_TASKS) {
      this.mostTasks = tasks;
      this.collectionsDue = COLLECTIONS;
    }
    if (this.collectionsDue > 0) {
      this.collectionsDue -= 1;
      runInNewContext('globalThis.gc?.()');
    }
  }
}
