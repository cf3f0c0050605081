import { stamp } from '../events/stamp.js';
import { join, pathOf } from '../layouts/places.js';
import { systemClock } from '../linux/clock.js';
import { type OnProgress, Pace } from '../linux/pace.js';
import type { Config } from '../model/config.js';
import type { AgentEvent, Report } from '../model/event.js';
import type { Clock } from '../model/task.js';
import type { Jump } from '../policy/clock-jumps.js';
import { Controls } from '../state/controls.js';
import { messageOf } from '../text/errors.js';
import { InlineGuard } from './guard/inline.js';
import type { GuardHost, GuardLink } from './guard/orders.js';
import { Inventory } from './inventory.js';
import { killRunningTasksOverLimit } from './kill-running-tasks-over-limit.js';
import { Memory } from './memory.js';
import { Pass } from './pass.js';
import { removeOldFilesToControlCumulativeUsage } from './remove-old-files-to-control-cumulative-usage.js';
import { retireOldLogs } from './retire-old-logs.js';
import { RootInUse, Roots } from './roots.js';
import { truncateLogsOfFinishedTasks } from './truncate-logs-of-finished-tasks.js';

export interface MonitorOptions {
  onEvent?: (event: AgentEvent) => void;
  /** Reports what it would do, and changes nothing. */
  dryRun?: boolean;
  /** Ends a pass early, which then rejects. */
  signal?: AbortSignal;
  onProgress?: OnProgress;
  clock?: Clock;
  /** By default the third step runs within the pass. The daemon gives it a thread. */
  startGuard?: (host: Pick<GuardHost, 'report' | 'learned'>) => GuardLink;
}

/** Keeps the task logs under a configuration's roots within its limits, one pass at a time. */
export class TaskLogsMonitor {
  private roots: Roots;
  private inventory: Inventory;
  private readonly memory: Memory;
  private readonly guard: GuardLink;
  private readonly controls: Controls;
  private readonly clock: Clock;
  private orderedGeneration = -1;
  private wasDry = false;

  /** Throws if another agent holds one of the roots. */
  constructor(
    private config: Config,
    private readonly options: MonitorOptions = {},
  ) {
    this.clock = options.clock ?? systemClock;
    this.roots = new Roots(config.roots, !options.dryRun);
    this.roots.check();
    const inUse = [...this.roots.problems.values()].find((problem) => problem instanceof RootInUse);
    if (inUse) {
      this.roots.close();
      throw inUse;
    }
    const host = {
      report: this.report,
      learned: (record: Parameters<Memory['offer']>[0]) => this.memory.offer(record),
    };
    this.guard = options.startGuard?.(host) ?? new InlineGuard({ ...host, clock: this.clock });
    this.instructGuard();
    this.controls = new Controls(config.stateDir);
    this.memory = new Memory(config.stateDir, this.clock, !options.dryRun);
    this.inventory = new Inventory(config, this.roots.layouts, this.clock, this.memory);
  }

  /** Runs the four steps once. Await it before calling anything else. */
  async runPass(): Promise<Pass> {
    const pass = await this.observe();
    await this.retireOldLogs(pass);
    await this.truncateLogsOfFinishedTasks(pass);
    await this.killRunningTasksOverLimit(pass);
    await this.removeOldFilesToControlCumulativeUsage(pass);
    this.conclude(pass);
    return pass;
  }

  readonly retireOldLogs = retireOldLogs;
  readonly truncateLogsOfFinishedTasks = truncateLogsOfFinishedTasks;
  readonly killRunningTasksOverLimit = killRunningTasksOverLimit;
  readonly removeOldFilesToControlCumulativeUsage = removeOldFilesToControlCumulativeUsage;

  /** Brings the inventory up to date, and returns what the steps act on. */
  async observe(): Promise<Pass> {
    const { config, roots, inventory, memory, guard, report, isPaused } = this;
    const dryRun = this.options.dryRun === true || isPaused();
    roots.check();
    this.instructGuard();
    if (memory.noticeClockStep() || (this.wasDry && !dryRun)) {
      inventory.doubtAll();
    }
    this.wasDry = dryRun;
    const pace = new Pace(this.options.signal, this.options.onProgress);
    await inventory.refresh(pace);
    // A step during the scan must not make anything look older either.
    while (memory.noticeClockStep()) {
      inventory.doubtAll();
      await inventory.refresh(pace);
    }
    return new Pass({ config, roots, inventory, memory, guard, pace, report, isPaused }, this.clock.wallMs(), dryRun);
  }

  /** The guard has the new settings at once. `stateDir` stays as it was. */
  reconfigure(config: Config): void {
    this.config = { ...config, stateDir: this.config.stateDir };
    this.memory.takeBack(this.inventory.tasks);
    this.roots.close();
    this.roots = new Roots(config.roots, !this.options.dryRun);
    this.roots.check();
    this.inventory = new Inventory(this.config, this.roots.layouts, this.clock, this.memory);
    this.orderedGeneration = -1;
    this.instructGuard();
  }

  /** Stops the guard, and gives up the roots. */
  async close(): Promise<void> {
    await this.guard.close();
    this.roots.close();
  }

  /** The wall clock's steps forward so far, for whatever else expires by it. */
  clockJumps(): Jump[] {
    return this.memory.jumpsByNow();
  }

  readonly isPaused = (): boolean => this.controls.isPaused(this.clock.wallMs());

  private readonly report = (report: Report): void => this.options.onEvent?.(stamp(report, this.clock.wallMs()));

  private instructGuard(): void {
    const { config, roots } = this;
    if (roots.generation === this.orderedGeneration) {
      return;
    }
    this.orderedGeneration = roots.generation;
    const open = roots.open.map((layout) => roots.layouts.indexOf(layout));
    this.guard.configure({ config, open, disks: roots.disks(), dryRun: this.options.dryRun === true });
  }

  /** Reports what was left alone, and remembers the pass. */
  private conclude(pass: Pass): void {
    const failingRoots = [...this.roots.problems].map(([{ root }, error]) => ({
      path: root.path,
      reason: error.message,
    }));
    const raise = (report: Omit<Report, 'type'>): void => pass.raise({ type: 'agent.error', ...report });
    failingRoots.forEach(raise);
    for (const [path, problem] of this.inventory.problems) {
      raise({ path, reason: `it cannot be listed: ${problem}` });
    }
    for (const task of pass.restless) {
      if (!task.problem || task.state === 'gone') {
        continue;
      }
      const outcome = task.state === 'unknown' ? 'it is left alone' : 'its logs are not cut';
      raise({ ...task.label, reason: `${task.problem}, so ${outcome}` });
    }
    for (const folder of this.inventory.folders()) {
      for (const { name } of folder.strangers.filter(({ type }) => type !== 'file')) {
        const reason = `the ${folder.layout.root.layout} layout does not know it, so it is left alone`;
        raise({ path: join(pathOf(folder), name), reason });
      }
    }

    const { dryRun, pressure, failures } = pass;
    const outcome = { dryRun, pressure, failures, failingRoots, conditions: [...pass.conditions] };
    try {
      this.memory.save(pass, outcome);
    } catch (error) {
      const reason = `the agent's own state cannot be saved: ${messageOf(error)}`;
      pass.raise({ type: 'agent.error', path: this.config.stateDir, reason }, 'state');
      outcome.conditions.push('state');
    }
  }
}
