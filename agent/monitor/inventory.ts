/** Every task under the roots. A finished one is measured once, and after that only by a slow rolling audit. */
import { ownerOf } from '../layouts/attempts.js';
import { locate, pathOf, rootOf } from '../layouts/places.js';
import type { Pace } from '../linux/pace.js';
import type { Config } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import type { Clock, Place } from '../model/task.js';
import { messageOf } from '../text/errors.js';
import { Folder } from './folder.js';
import { Holds } from './holds.js';
import type { Memory } from './memory.js';
import { Observer } from './observer.js';
import { TrackedTask } from './tracked-task.js';

const AUDIT_EVERY_MS = 3 * 3_600_000;
const LEAST_AUDITED = 100;
/** For the time that measuring takes. */
const EXPIRY_MARGIN_MS = 1000;
/** Between these, only new and ended processes are read. */
const PASSES_PER_FULL_SCAN = 30;

export class Inventory {
  tasks: TrackedTask[] = [];
  /** All but those at rest: sealed, not yet expired, and with nothing to report. Going over 100,000 takes milliseconds. */
  restless: TrackedTask[] = [];
  readonly observer: Observer;
  readonly holds: Holds;
  /** Folders that could not be listed. */
  readonly problems = new Map<string, string>();
  private readonly trees: Map<Layout, Folder>;
  private audited = 0;
  private scans = 0;

  constructor(
    private readonly config: Config,
    layouts: Layout[],
    private readonly clock: Clock,
    memory: Memory,
    onlyLooks = false,
  ) {
    this.trees = new Map(layouts.map((layout) => [layout, new Folder(layout)]));
    this.observer = new Observer(config, clock, memory, onlyLooks);
    this.holds = new Holds(config, clock);
  }

  /** With `only`, the other tasks are listed but not measured. */
  async refresh(pace: Pace, only?: (task: TrackedTask) => boolean): Promise<void> {
    this.problems.clear();
    await pace.each('listing', this.folders(), (folder) => {
      try {
        folder.refresh((place, known) => this.adopt(place, known));
      } catch (error) {
        this.problems.set(pathOf(folder), messageOf(error));
      }
    });
    this.traceProcesses();
    this.audit();

    const expiredBeforeMs = this.clock.wallMs() + EXPIRY_MARGIN_MS - this.config.node.retainFor;
    const held = this.holds.names();
    const restless = this.tasks.filter(
      (task) => !isAtRest(task, expiredBeforeMs) || (held.size > 0 && held.has(task.home.name)),
    );
    const due = restless.filter((task) => (task.stale || isUnsettled(task)) && (only?.(task) ?? true));
    const joined = new Set<TrackedTask>();
    const joins: [Place, string[]][] = [];
    await pace.each('measuring', due, (task) => {
      const homes = this.observer.observe(task);
      if (homes.length > 0) {
        joins.push([task.home, homes]);
      }
    });
    for (const [place, homes] of joins) {
      for (const home of homes) {
        this.join(place, home, joined);
      }
    }
    await pace.each('measuring', joined, (task) => task.state === 'gone' || this.observer.observe(task));

    if (restless.some(isForgotten) || joined.size > 0) {
      this.tasks = this.tasks.filter((task) => !isForgotten(task));
    }
    this.restless = (joined.size > 0 ? [...new Set([...restless, ...joined])] : restless).filter(
      (task) => !isForgotten(task),
    );
    this.holds.apply(this.restless, [...due, ...joined]);
  }

  *folders(): Generator<Folder> {
    for (const tree of this.trees.values()) {
      yield* tree.all();
    }
  }

  folderOf({ layout, parent }: Place): Folder | undefined {
    return this.trees.get(layout)?.find(parent);
  }

  parentsOn(device: number): number {
    const trees = [...this.trees.values()].filter(({ layout }) => rootOf(layout)?.self().device === device);
    return trees.reduce((sum, tree) => sum + [...tree.all()].length - 1, 0);
  }

  doubtAll(): void {
    for (const task of this.tasks) {
      task.stale = true;
    }
  }

  private adopt(place: Place, known: TrackedTask | undefined): TrackedTask {
    if (known && !isForgotten(known)) {
      return known;
    }
    const elsewhere = place.layout
      .spread?.(place)
      .map((other) => this.folderOf(other)?.tasks.get(other.name))
      .find((task) => task && !isForgotten(task));
    const task = elsewhere ?? new TrackedTask(place);
    if (!elsewhere) {
      this.tasks.push(task);
    }
    task.stale = true;
    return task;
  }

  /** Finds finished tasks that have come back, and writers of logs that have no name any more. */
  private traceProcesses(): void {
    const { processes, traced } = this.observer;
    traced.clear();
    for (const process of processes.refresh(this.scans++ % PASSES_PER_FULL_SCAN === 0 ? 'all' : 'listed').all()) {
      for (const layout of this.trees.keys()) {
        for (const path of layout.traces(process)) {
          const place = locate([layout], path)?.place;
          const folder = place && this.folderOf(place);
          if (!place || !folder?.tasks.has(place.name)) {
            continue;
          }
          const task = this.adopt(place, folder.tasks.get(place.name));
          folder.tasks.set(place.name, task);
          task.stale ||= !task.real;
          if (traced.get(task)?.push(process) === undefined) {
            traced.set(task, [process]);
          }
        }
      }
    }
  }

  private audit(): void {
    const { length } = this.tasks;
    const share = Math.max(LEAST_AUDITED, (length * this.config.timing.interval) / AUDIT_EVERY_MS);
    for (let done = 0; done < Math.min(length, share); done++) {
      const task = this.tasks[this.audited++ % length];
      // Measuring would undo a rehearsed action, which would then be reported again.
      if (task && !task.real && task.state !== 'gone') {
        task.stale = true;
      }
    }
  }

  /** Makes an attempt part of the task whose logs it shares, if that has the same owner. */
  private join(place: Place, home: string, joined: Set<TrackedTask>): void {
    const folder = this.folderOf(place);
    const [attempt, target] = [folder?.tasks.get(place.name), folder?.tasks.get(home)];
    if (!folder || !attempt || !target || attempt === target) {
      return;
    }
    if (target.state === 'gone' || target.state === 'unknown' || !haveOneOwner(place, target.home)) {
      return;
    }
    // Its total is put right when it is measured again.
    target.parts.push(...attempt.parts);
    for (const { name } of attempt.parts) {
      folder.tasks.set(name, target);
    }
    attempt.state = 'gone';
    joined.add(attempt);
    joined.add(target);
  }
}

function haveOneOwner(a: Place, b: Place): boolean {
  try {
    return ownerOf(a) === ownerOf(b);
  } catch {
    return false;
  }
}

function isAtRest(task: TrackedTask, expiredBeforeMs: number): boolean {
  const hasNews =
    task.stale || task.untidy || task.interrupted || (task.held ?? task.problem ?? task.real) !== undefined;
  return task.state === 'finished' && task.sealed && !hasNews && task.finishedAtMs > expiredBeforeMs;
}

function isUnsettled({ state }: TrackedTask): boolean {
  return state !== 'finished' && state !== 'gone';
}

function isForgotten(task: TrackedTask): boolean {
  return task.state === 'gone' && !task.real;
}
