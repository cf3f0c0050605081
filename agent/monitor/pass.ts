/** What the four steps share in one pass: the tasks and disks as the steps so far have left them, and the way to report. */

import type { Pace } from '../linux/pace.js';
import type { Config } from '../model/config.js';
import type { Report, Reporter } from '../model/event.js';
import type { Disk, Part, Snapshot } from '../model/task.js';
import { freeInodesFloor } from '../policy/space.js';
import type { LastPass } from '../state/last-pass.js';
import { messageOf } from '../text/errors.js';
import type { GuardLink } from './guard/orders.js';
import type { Inventory } from './inventory.js';
import type { Memory } from './memory.js';
import type { Roots } from './roots.js';
import type { TrackedTask } from './tracked-task.js';

const MAX_CONDITIONS = 1000;

export interface Surroundings {
  config: Config;
  roots: Roots;
  inventory: Inventory;
  memory: Memory;
  guard: GuardLink;
  pace: Pace;
  report: Reporter;
  /** Whether the operator has paused the agent since the pass began. */
  isPaused: () => boolean;
}

export class Pass implements Snapshot {
  readonly tasks: TrackedTask[];
  /** Those that are not at rest. Only eviction has business with the others. */
  readonly restless: TrackedTask[];
  readonly disks: Disk[];
  readonly conditions = new Set<string>();
  readonly pressure: LastPass['pressure'] = [];
  failures = 0;
  sealed = 0;
  private readonly reportedBefore: Set<string>;

  constructor(
    readonly around: Surroundings,
    readonly nowMs: number,
    readonly dryRun: boolean,
  ) {
    this.tasks = around.inventory.tasks;
    this.restless = around.inventory.restless;
    this.disks = around.roots.disks();
    this.reportedBefore = new Set(around.memory.last?.dryRun === dryRun ? around.memory.last.conditions : []);
    for (const task of dryRun ? this.restless : []) {
      if (task.real) {
        this.credit(task.real, task);
      }
    }
  }

  report(report: Report): void {
    this.around.report(this.dryRun ? { ...report, dryRun: true } : report);
  }

  /** For something that stays so: it is reported in the first pass that raises it, and not while passes go on doing so. */
  raise(report: Report, key = `${report.path ?? ''} ${report.reason}`): void {
    if (this.conditions.size >= MAX_CONDITIONS && report.type === 'agent.error' && key !== 'more') {
      this.raise(
        { type: 'agent.error', reason: `more than ${MAX_CONDITIONS} problems; the rest are not reported` },
        'more',
      );
      return;
    }
    if (!this.reportedBefore.has(key) && !this.conditions.has(key)) {
      this.report(report);
    }
    this.conditions.add(key);
  }

  /** One task's failure never ends a pass. It is measured again, and tried again, in the next. */
  async act(label: string, tasks: Iterable<TrackedTask>, action: (task: TrackedTask) => unknown): Promise<void> {
    const { pace, roots, isPaused } = this.around;
    await pace.each(label, tasks, (task) => {
      if (!this.dryRun && isPaused()) {
        return 'stop';
      }
      if (roots.problems.size > 0 && task.parts.every((part) => roots.problems.has(part.layout))) {
        return undefined;
      }
      try {
        return action(task);
      } catch (error) {
        task.stale = true;
        this.failures++;
        this.raise({ type: 'agent.error', ...task.label, reason: `${label} failed: ${messageOf(error)}` });
        return undefined;
      }
    });
  }

  /** Runs `change`, and counts what it takes from the task as free. A disk may take seconds to say so itself. */
  account(task: TrackedTask, change: () => void): void {
    const before = task.parts;
    if (this.dryRun) {
      task.real ??= before;
    }
    change();
    this.credit(before, task);
  }

  /** Takes the disks' own word where it is the better: freed blocks can be slow to show. */
  measureDisks(): void {
    for (const measured of this.around.roots.disks()) {
      const disk = this.disks.find(({ device }) => device === measured.device);
      if (!disk) {
        continue;
      }
      if (disk.freeInodes < freeInodesFloor(this.around.config.node, disk)) {
        disk.parents = this.around.inventory.parentsOn(disk.device);
      }
      if (this.dryRun) {
        continue;
      }
      disk.freeBytes = Math.max(disk.freeBytes, measured.freeBytes);
      disk.freeInodes = Math.max(disk.freeInodes, measured.freeInodes);
    }
  }

  /** Measures a task again, asking about writers whatever its age. */
  observe(task: TrackedTask): void {
    this.around.inventory.observer.observe(task, true);
  }

  /** Takes bytes off a task without measuring it. */
  shrink(task: TrackedTask, freedBytes: number, device?: number): void {
    this.account(task, () => {
      const parts = task.parts.map((part) => ({ ...part }));
      const largest = parts
        .filter((part) => device === undefined || part.device === device)
        .sort((a, b) => b.allocatedBytes - a.allocatedBytes)[0];
      if (largest) {
        largest.allocatedBytes -= Math.min(freedBytes, largest.allocatedBytes);
      }
      task.parts = parts;
    });
  }

  private credit(before: Part[], task: TrackedTask): void {
    const add = (parts: Part[], sign: number): void => {
      for (const part of parts) {
        const disk = this.disks.find(({ device }) => device === part.device);
        if (!disk) {
          continue;
        }
        disk.freeBytes += sign * part.allocatedBytes;
        disk.freeInodes += sign * part.inodes;
      }
    };
    add(before, 1);
    if (task.state !== 'gone') {
      add(task.parts, -1);
    }
  }
}
