import { stamp } from '../events/stamp.js';
import { Inventory, type Refresh } from '../inventory/inventory.js';
import { Roots } from '../inventory/roots.js';
import { InlineWorkers, type Workers } from '../inventory/workers.js';
import { systemClock } from '../linux/clock.js';
import { within } from '../linux/deadline.js';
import type { FileAction, Kill, Remove } from '../model/action.js';
import type { Clock } from '../model/clock.js';
import type { Config } from '../model/config.js';
import type { AgentEvent, Report } from '../model/event.js';
import { pathOf } from '../model/task.js';
import { Memory } from '../state/memory.js';
import { StateWriter } from '../state/writer.js';
import { type Setup, setupOf } from '../tasks/context.js';
import { messageOf } from '../text/errors.js';
import type { Agent } from './agent.js';
import { conclude, dropOrphans } from './conclusion.js';
import { Conditions } from './conditions.js';
import { DiskWatch } from './disk-watch.js';
import { Executor } from './executors/executor.js';
import { hostForGuard } from './guard-host.js';
import type { GuardHost, GuardLink } from './guard-link.js';
import { GuardNews } from './guard-news.js';
import { enforceInline, enforceUncounted } from './inline-guard.js';
import { removeEmptiedParents } from './parents.js';
import { Pass } from './pass.js';
import { relieve, reportPressure } from './relieve.js';
import { retireOldLogs, truncateLogsOfFinishedTasks } from './steps.js';

const PASSES_PER_ORPHAN_CHECK = 100;
const RECALL_WITHIN_MS = 500;

export interface MonitorOptions extends Pick<Refresh, 'signal' | 'onProgress'> {
  onEvent?: (event: AgentEvent) => void;
  /** Reports what it would do, takes no lock, and changes nothing. */
  dryRun?: boolean;
  clock?: Clock;
  /** By default all work is done on the caller's thread. The daemon and `sweep` give it disk workers. */
  workers?: Workers;
  writer?: StateWriter;
  /** By default the third step runs within the pass. The daemon gives it a thread, which may ask for a pass early. */
  startGuard?: (host: GuardHost) => GuardLink;
  onAlarm?: () => void;
}

/** Keeps the task logs under a configuration's roots within its limits, one pass at a time. */
export class TaskLogsMonitor implements Agent {
  private onObserved: (() => void) | undefined;
  readonly clock: Clock;
  readonly workers: Workers;
  readonly memory: Memory;
  readonly roots: Roots;
  readonly isDryRun: boolean;
  /** Resolves when the first pass has looked at the node. */
  readonly hasObserved = new Promise<void>((resolve) => {
    this.onObserved = resolve;
  });
  inventory: Inventory;
  private readonly executor: Executor;
  private readonly diskWatch = new DiskWatch(() => this);
  private readonly guard: GuardLink | undefined;
  private readonly guardNews = new GuardNews();
  private readonly guardHost: GuardHost;
  private configVersion = 0;
  private passes = 0;
  private opening: Promise<void> | undefined;

  constructor(
    public config: Config,
    private readonly options: MonitorOptions = {},
  ) {
    this.clock = options.clock ?? systemClock;
    this.isDryRun = options.dryRun === true;
    this.workers = options.workers ?? new InlineWorkers(this.clock);
    this.memory = new Memory(
      config.stateDir,
      this.clock,
      options.dryRun ? undefined : (options.writer ?? new StateWriter(config.stateDir)),
    );
    this.roots = new Roots(config.roots, this.workers, !options.dryRun);
    this.inventory = this.newInventory();
    const { clock, workers, roots, report } = this;
    this.executor = new Executor({
      clock,
      workers,
      roots,
      report,
      records: this.memory.records,
      inventory: () => this.inventory,
    });
    this.guardHost = hostForGuard(this, this.executor, {
      report,
      askForPass: (alarm) => {
        this.diskWatch.noteAlarm(alarm);
        options.onAlarm?.();
      },
    });
    this.guard = options.startGuard?.(this.guardHost);
    this.shareSetup();
  }

  /** Takes the roots, and puts the guard on each as it is ready. Rejects if another agent holds one. */
  open(): Promise<void> {
    this.opening ??= this.takeRoots().catch((error: unknown) => {
      this.opening = undefined;
      throw error;
    });
    return this.opening;
  }

  /** Runs the four steps once. Await it before calling anything else. */
  async runPass(): Promise<Pass> {
    const pass = await this.observe();
    await this.retireOldLogs(pass);
    await this.truncateLogsOfFinishedTasks(pass);
    await this.killRunningTasksOverLimit(pass);
    await this.removeOldFilesToControlCumulativeUsage(pass);
    await this.remember(pass);
    return pass;
  }

  /** Brings the inventory up to date, and returns what the steps act on. */
  async observe(): Promise<Pass> {
    await this.open();
    if (this.memory.problem) {
      await this.memory.load();
      this.inventory.invalidateAll();
    }
    await this.roots.check(() => this.shareSetup());
    // A step of the clock during the scan must not make anything look older either.
    let isStepped = this.memory.clockSteps.notice();
    do {
      if (isStepped) {
        this.inventory.invalidateAll();
      }
      this.shareSetup();
      await this.inventory.refresh(this.refreshOptions());
      isStepped = this.memory.clockSteps.notice();
    } while (isStepped);
    await this.diskWatch.remeasureSuspected(this.refreshOptions());

    this.onObserved?.();
    const { config, inventory, executor, options } = this;
    const dryRun = this.isRehearsing();
    const { last } = this.memory;
    const conditions = new Conditions(last?.dryRun === dryRun ? last.conditions : [], (report) =>
      this.report(dryRun ? { ...report, dryRun } : report),
    );
    executor.repeats.beginPass(dryRun);
    executor.repeats.takeSums().forEach(this.report);
    const pass = new Pass({
      ...options,
      config,
      inventory,
      executor,
      conditions,
      dryRun,
      disks: this.diskWatch.disks(),
      nowMs: this.clock.wallMs(),
    });
    // The guard need not wait for a long retirement to hear of the tasks that run.
    this.guard?.follow(this.guardNews.after(pass.snapshot(), this));
    return pass;
  }

  async retireOldLogs(pass: Pass): Promise<void> {
    await this.remove(pass, retireOldLogs(pass.snapshotWithExpired(), this.config));
  }

  async truncateLogsOfFinishedTasks(pass: Pass): Promise<void> {
    const actions = truncateLogsOfFinishedTasks(pass.snapshot());
    await pass.run(actions);
    // A task that has had an interrupted truncation put right may now be cut.
    const recovered = new Set(actions.filter(({ kind }) => kind === 'recover').map(({ task }) => pathOf(task.id)));
    const tasks =
      recovered.size > 0
        ? pass.snapshot().tasks.filter(({ id, interrupted }) => !interrupted && recovered.has(pathOf(id)))
        : [];
    await pass.run(truncateLogsOfFinishedTasks({ tasks }));
  }

  /** In the daemon the guard runs this step the moment that a task crosses a limit, unless it has too many files to count. */
  async killRunningTasksOverLimit(pass: Pass): Promise<void> {
    if (!this.guard) {
      await this.enforce(pass);
      return;
    }
    await enforceUncounted(pass, this.guard);
  }

  async removeOldFilesToControlCumulativeUsage(pass: Pass): Promise<void> {
    const { diskWatch } = this;
    const remove = (actions: Remove[]): Promise<void> => this.remove(pass, actions);
    const kill = async (action: Kill): Promise<void> =>
      this.guard ? this.guard.kill(action) : this.enforce(pass, action);
    await diskWatch.measure(pass);
    await relieve(pass, { agent: this, diskWatch, refresh: this.refreshOptions(), remove, kill });
    reportPressure(pass, this, (report) => this.report(pass.dryRun ? { ...report, dryRun: true } : report));
  }

  /** The guard has the new settings at once. `stateDir` stays as it was. */
  reconfigure(config: Config): void {
    this.config = { ...config, stateDir: this.config.stateDir };
    this.configVersion++;
    this.roots.reconfigure(config.roots);
    this.inventory = this.newInventory();
    this.shareSetup();
  }

  /** Stops the guard, and gives up the roots. */
  async close(): Promise<void> {
    await this.guard?.close();
    await this.executor.settled();
    this.executor.repeats.takeSums(true).forEach(this.report);
    await this.memory.saveRecords();
    this.roots.close();
    this.workers.close();
  }

  /** As of the last pass. Each action asks again for itself. */
  isRehearsing(): boolean {
    return this.isDryRun || this.config.rehearse || this.inventory.holds.control.pausedUntilMs > this.clock.wallMs();
  }

  private readonly report = (report: Report): void => {
    // The guard may have met a task that is only files without the record that says when it was born.
    const record = report.born === undefined ? undefined : this.memory.records.get(report.path ?? '');
    this.options.onEvent?.(stamp(record?.isFiles ? { ...report, born: record.birthMs } : report, this.clock.wallMs()));
  };

  private async takeRoots(): Promise<void> {
    const loading = this.memory.load().then(() => this.guard?.recall(this.memory.records.running()));
    // The guard should know what running tasks have been told, but never waits long for `stateDir`.
    await within(RECALL_WITHIN_MS, loading);
    await this.roots.check(() => this.shareSetup());
    const taken = this.roots.takenByAnother();
    if (taken !== undefined) {
      throw new Error(taken);
    }
    await loading;
  }

  /** Finish times go on record first, so that a removal that is interrupted is carried on. */
  private async remove(pass: Pass, actions: readonly FileAction[]): Promise<void> {
    if (!pass.dryRun) {
      actions.forEach(({ task }) => this.memory.records.noteRemoval(task));
    }
    await this.memory.saveRecords();
    await pass.run(actions);
    await removeEmptiedParents(pass, this);
  }

  private async enforce(pass: Pass, kill?: Kill): Promise<void> {
    const { executor } = this;
    const act = (action: FileAction): void => {
      void executor.runNow(action, (done, outcome) => pass.takeIn(done, outcome));
    };
    const tasks = await enforceInline(this, this.setup(), { ...this.guardHost, act }, kill);
    await executor.settled();
    for (const { id } of tasks) {
      this.inventory.invalidate(id);
    }
    await this.inventory.inspectDue(this.refreshOptions());
  }

  private async remember(pass: Pass): Promise<void> {
    if (this.passes++ % PASSES_PER_ORPHAN_CHECK === 0) {
      dropOrphans(this);
    }
    const outcome = await conclude(pass, this, this.diskWatch);
    const failure = await this.memory.save(outcome);
    if (failure) {
      const reason = `the agent's own state cannot be saved: ${messageOf(failure)}`;
      pass.conditions.raise({ type: 'agent.error', path: this.config.stateDir, reason }, 'state');
      outcome.conditions.push('state');
    }
  }

  private setup(evenStalled = false): Setup {
    const { config, configVersion } = this;
    const mode = this.options.dryRun ? 'dry run' : 'enforce';
    return setupOf({
      config,
      configVersion,
      roots: this.roots.usable(evenStalled),
      jumps: this.memory.clockSteps.jumps,
      holdAllBecause: this.memory.problem,
      mode,
    });
  }

  /** A disk that is only slow to write must stay guarded, so the guard keeps the roots that the workers give up. */
  private shareSetup(): void {
    this.workers.configure(this.setup());
    this.guard?.configure(this.setup(true), this.roots.disks());
  }

  private refreshOptions(): Refresh {
    return { signal: this.options.signal, onProgress: this.options.onProgress, isBusy: this.executor.isBusy };
  }

  private newInventory(): Inventory {
    const { config, clock, roots, workers } = this;
    return new Inventory({ config, clock, roots, workers, records: this.memory.records });
  }
}
