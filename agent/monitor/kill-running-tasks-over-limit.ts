import type { TaskRef } from './guard/orders.js';
import type { Pass } from './pass.js';
import type { TrackedTask } from './tracked-task.js';

/** Finished tasks that may come back are watched too, the most recent first. Older ones are found by their processes. */
const MAX_DORMANT = 1000;

/** Hands the running tasks to the guard, which alone warns, kills and trims. In the daemon it has not waited for this. */
export async function killRunningTasksOverLimit(pass: Pass): Promise<void> {
  const unsettled = pass.restless.filter((task) => task.state === 'running' || task.state === 'ending');
  const dormant = pass.restless.filter((task) => task.state === 'finished' && !task.sealed);
  const times = Float64Array.from(dormant.length > MAX_DORMANT ? dormant : [], (task) => task.finishedAtMs).sort();
  const recent = dormant.filter((task) => task.finishedAtMs >= (times.at(-MAX_DORMANT) ?? 0)).slice(-MAX_DORMANT);

  const acted = await pass.around.guard.enforce(
    [...unsettled, ...recent].map((task) => refOf(pass, task)),
    pass.disks,
  );
  for (const task of acted.size > 0 ? unsettled : []) {
    const freedBytes = acted.get(task.path);
    if (freedBytes === undefined) {
      continue;
    }
    if (pass.dryRun) {
      pass.shrink(task, freedBytes);
    } else {
      pass.account(task, () => pass.observe(task));
    }
  }
}

export function refOf(pass: Pass, task: TrackedTask): TaskRef {
  const { layout, parent } = task.home;
  return {
    root: pass.around.roots.layouts.indexOf(layout),
    parent,
    names: layout.parseIndex ? task.parts.map(({ name }) => name) : [task.home.name],
    running: task.state === 'running',
    sizeBytes: task.sizeBytes,
    facts: task.knowledge?.facts,
  };
}
