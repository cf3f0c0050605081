/** The node as reports see it. Looking takes no lock and changes nothing. */
import { pathOf } from '../layouts/places.js';
import { systemClock } from '../linux/clock.js';
import { type OnProgress, Pace } from '../linux/pace.js';
import type { Config } from '../model/config.js';
import type { Place, Snapshot } from '../model/task.js';
import { Inventory } from '../monitor/inventory.js';
import { Memory } from '../monitor/memory.js';
import { Roots } from '../monitor/roots.js';
import type { TrackedTask } from '../monitor/tracked-task.js';
import { printable } from '../text/printable.js';

export interface Survey extends Snapshot {
  config: Config;
  roots: Roots;
  inventory: Inventory;
  tasks: TrackedTask[];
}

/** One of a task's directories that a name was found to mean. Under JVM reuse it says which attempt. */
export interface Match {
  task: TrackedTask;
  place: Place;
}

/** With `name`, only the tasks that it may mean are measured. */
export async function survey(config: Config, name?: string, onProgress?: OnProgress): Promise<Survey> {
  const roots = new Roots(config.roots, false);
  roots.check();
  const memory = new Memory(config.stateDir, systemClock, false);
  memory.noticeClockStep();
  const inventory = new Inventory(config, roots.layouts, systemClock, memory, true);
  await inventory.refresh(new Pace(undefined, onProgress), name === undefined ? undefined : mayBeCalled(name));
  return surveyOf(config, roots, inventory);
}

/** For a task that has not been measured yet. A reused JVM's attempts are all of one job, and are needed together. */
export function mayBeCalled(name: string): (task: TrackedTask) => boolean {
  const last = name.replace(/\/+$/, '').split('/').at(-1) ?? '';
  return ({ home }) => {
    const jobOf = (attempt: string): string | undefined =>
      home.layout.identify({ ...home, parent: '', name: attempt }).job;
    return home.layout.parseIndex ? jobOf(home.name) === jobOf(last) : isCalled(home, name);
  };
}

export function surveyOf(config: Config, roots: Roots, inventory: Inventory): Survey {
  // What a rehearsal has only pretended to remove is still there.
  const tasks = inventory.tasks.flatMap((task) =>
    task.real ? task.asItIs() : task.state === 'gone' || !task.who.id ? [] : task,
  );
  return { config, roots, inventory, tasks, disks: roots.disks(), nowMs: Date.now() };
}

export function matches({ tasks }: Survey, name: string): Match[] {
  const last = name.replace(/\/+$/, '').split('/').at(-1) ?? '';
  return tasks.flatMap((task) => {
    const place = task.parts.find(
      (part) => (printable(part.name).includes(last) || part.name.includes(last)) && isCalled(part, name),
    );
    return place ? { task, place } : [];
  });
}

/** Undefined if there is none. Throws if the name could mean several. */
export function findTask(surveyed: Survey, name: string): Match | undefined {
  const found = matches(surveyed, name);
  if (found.length <= 1) {
    return found[0];
  }
  const paths = found.slice(0, 5).map(({ task }) => printable(task.path));
  throw new Error(`${found.length} tasks are called ${printable(name)}; give one of their paths:\n${paths.join('\n')}`);
}

/** By its id or the end of its path, as it is or as reports print it. */
function isCalled(place: Place, name: string): boolean {
  const wanted = name.replace(/\/+$/, '');
  const [id, path] = [place.layout.identify(place).id, pathOf(place)];
  if (id === wanted || printable(id) === wanted) {
    return true;
  }
  return wanted.includes('/') && [path, printable(path)].some((one) => one === wanted || one.endsWith(`/${wanted}`));
}
