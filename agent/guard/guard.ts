/**
 * Decides when to look at which task. One that is writing is looked at by the clock; one that is idle is left to inotify.
 * It only reads and signals, and knows nothing of threads: its owner calls `tick` when it says.
 */
import type { Inotify } from '../linux/inotify.js';
import { codeOf } from '../linux/sys.js';
import type { Action, FileAction, Kill } from '../model/action.js';
import type { Clock } from '../model/clock.js';
import type { TaskRecord } from '../model/record.js';
import type { Disk } from '../model/snapshot.js';
import { type Address, type ProcessId, pathOf } from '../model/task.js';
import { Enforcer, type Outlet } from '../monitor/executors/enforcer.js';
import { labelOf } from '../monitor/executors/reports.js';
import type { Followed, GuardHost, News } from '../monitor/guard-link.js';
import { usageOn } from '../policy/shortage.js';
import { Context, type Setup } from '../tasks/context.js';
import { traceTasks } from '../tasks/trace.js';
import { messageOf } from '../text/errors.js';
import { DirectoryWatcher } from './directory-watcher.js';
import { SpaceWatch } from './space-watch.js';
import { LEAST_WAIT_MS, MOST_WAIT_MS, Timetable, waitDuringKillMs } from './timing.js';
import { type Tools, Watch } from './watch.js';

/** New processes are read this often, so that a flood never has to wait for thousands to be read. */
const SCAN_MS = { usual: 250, blind: 50, redirections: 5000 };
/** A pass may have listed the roots before a task arrived, so its word does not drop a task this new. */
const KEEP_NEW_MS = 15_000;
const PEAKS_EVERY_MS = 3_600_000;
const MAX_COMPLAINTS = 100;
const SLOWER = 'The guard looks by the clock instead, which is slower';

/** The host's `act` returns at once. `acted` is called with the same key when the action has ended. */
export type Host = Omit<GuardHost, 'act'> & { act(action: FileAction, key: string): void };

/** What the guard keeps about a watch, beside what the watch keeps about its task. */
interface Entry {
  readonly watch: Watch;
  activeAtMs: number;
  waitMs: number;
  wokenBy?: string;
  passBytes?: number;
}

export class Guard {
  private readonly entries = new Map<string, Entry>();
  private readonly timetable = new Timetable<Entry>();
  private readonly context: Context;
  private readonly tools: Tools;
  private readonly space: SpaceWatch;
  private readonly directories: DirectoryWatcher | undefined;
  /** By its key: the path of each task that an action is under way for. */
  private readonly acting = new Map<string, string>();
  private readonly complaints = new Set<string>();
  private recalled = new Map<string, TaskRecord>();
  private dormant = new Set<string>();
  private guarded = '';
  private wasRehearsing = false;
  private readonly dueMs = { scan: 0, redirections: 0, space: 0, kills: 0, controls: 0, peaks: 0 };

  /** Without `inotify` it looks only at the tasks that it is given, and at those that processes lead to. */
  constructor(
    private readonly host: Host,
    private readonly clock: Clock,
    setup: Setup,
    inotify?: Inotify,
  ) {
    this.context = new Context(setup, clock);
    const outlet: Outlet = {
      tell: (message) => host.tell(message),
      act: (action) => this.act(action),
      remember: (record) => {
        this.entries.get(record.path)?.watch.adopt(record);
        host.remember(record);
      },
    };
    const enforcer = new Enforcer(this.context, outlet, (process) => this.tasksOf(process));
    this.tools = { context: this.context, enforcer, outlet, traceProcesses: () => this.traceProcesses() };
    this.space = new SpaceWatch({
      tasks: () =>
        [...this.entries.values()].flatMap(({ watch: { task } }) =>
          task?.state === 'running' || task?.state === 'ending' ? task : [],
        ),
      lookAt: (device) => this.lookAtWriters(device),
      isBusy: ({ id }) => [...this.acting.values()].includes(pathOf(id)),
      run: (action) => this.run(action),
      askForPass: (alarm) => host.askForPass(alarm),
    });
    this.directories =
      inotify &&
      new DirectoryWatcher(inotify, {
        arrived: (address) => this.arrive(address),
        wrote: (path, name) => this.wake(path, name),
        failed: (reason) => this.complain(`${reason}. ${SLOWER}`),
      });
  }

  /** What it knows of tasks stays, and so do kills in progress. */
  configure(setup: Setup, disks: readonly Disk[]): void {
    this.context.update(setup);
    this.space.follow(disks);
    const guarded = JSON.stringify([
      setup.configVersion,
      setup.roots.map(({ path, identity }) => [path, identity]),
      this.context.openLayouts.length,
    ]);
    if (guarded !== this.guarded) {
      this.guarded = guarded;
      this.directories?.close();
      this.startOver();
    }
  }

  recall(records: readonly TaskRecord[]): void {
    this.recalled = new Map(records.map((record) => [record.path, record]));
  }

  /** Takes a pass's word for which tasks need watching. */
  follow({ tasks, dormant, disks }: News): void {
    const nowMs = this.clock.monotonicMs();
    const wanted = new Set(tasks.map(({ address }) => pathOf(address)));
    this.dormant = dormant ? new Set(dormant.map(({ address }) => pathOf(address))) : this.dormant;
    this.recalled.clear();
    this.space.follow(disks);
    // Spread out, so that a thousand first looks do not keep a flood waiting.
    [...tasks, ...(dormant ?? [])].forEach((followed, position) =>
      this.followOne(followed, followed.isRunning ? 0 : position * LEAST_WAIT_MS),
    );
    for (const [path, entry] of this.entries) {
      const isNeeded = wanted.has(path) || this.dormant.has(path) || this.tools.enforcer.isKilling(path);
      const isUnseenByPass = entry.watch.task?.state === 'running' && entry.watch.hasItsProcess();
      if (!isNeeded && !isUnseenByPass && nowMs - entry.activeAtMs > KEEP_NEW_MS) {
        this.drop(entry);
      } else if (entry.watch.task?.state !== 'running') {
        this.reportPeak(entry);
      }
    }
    if (this.directories?.isBlind) {
      this.directories.watchParents(this.context.openLayouts);
    }
    this.context.processes.beginRound();
    this.context.processes.read('listed');
  }

  kill(action: Kill): void {
    this.context.processes.beginRound();
    this.look(this.entries.get(pathOf(action.task.id)) ?? this.add(action.task.id), action);
  }

  acted(key: string): void {
    const entry = this.entries.get(this.acting.get(key) ?? '');
    this.acting.delete(key);
    if (entry) {
      entry.watch.invalidate();
      this.schedule(entry, 0);
    }
  }

  /** After the kernel has dropped events. */
  resynchronise(): void {
    this.complain(`inotify's queue overflowed; raise fs.inotify.max_queued_events. ${SLOWER}`);
    this.startOver();
    this.host.askForPass({});
  }

  /** Does what is due. Returns the time until more will be. */
  tick(): number {
    const { dueMs, context } = this;
    const nowMs = this.clock.monotonicMs();
    context.processes.beginRound();
    for (const entry of this.timetable.dueBy(nowMs)) {
      this.look(entry);
    }
    const isKilling = this.advanceKills();
    if (nowMs >= dueMs.scan) {
      dueMs.scan = nowMs + (this.directories?.isBlind === false ? SCAN_MS.usual : SCAN_MS.blind);
      this.doChores(nowMs);
    }
    if (nowMs >= dueMs.space) {
      const writing = this.timetable.items().flatMap(({ watch }) => watch.task ?? []);
      dueMs.space = nowMs + this.space.check(context.config.node, nowMs, writing);
    }
    const nextMs = Math.min(
      dueMs.scan,
      this.timetable.nextMs(),
      this.timetable.size > 0 ? dueMs.space : Infinity,
      isKilling ? dueMs.kills : Infinity,
    );
    return Math.max(0, nextMs - this.clock.monotonicMs());
  }

  /** Kills that have begun lose the rest of their grace, so that they are finished and reported. True while there are any. */
  finishKills(): boolean {
    this.tools.enforcer.hurry();
    this.dueMs.kills = 0;
    return this.advanceKills();
  }

  close(): void {
    for (const entry of this.entries.values()) {
      this.drop(entry);
    }
    this.directories?.close();
    this.context.close();
  }

  private advanceKills(): boolean {
    const { enforcer } = this.tools;
    if (enforcer.newestKillMs === undefined) {
      return false;
    }
    const startMs = this.clock.monotonicMs();
    if (startMs >= this.dueMs.kills) {
      for (const entry of enforcer.advance().flatMap((path) => this.entries.get(path) ?? [])) {
        entry.watch.invalidate();
        this.reportPeak(entry);
        this.schedule(entry, 0);
      }
      const nowMs = this.clock.monotonicMs();
      // With hundreds of kills, rounds back to back would leave no time for the next flood.
      this.dueMs.kills =
        nowMs + Math.max(nowMs - startMs, waitDuringKillMs(nowMs - (this.tools.enforcer.newestKillMs ?? 0)));
    }
    return true;
  }

  private doChores(nowMs: number): void {
    const { context, dueMs } = this;
    // In a root that is only watched, no write and no listing leads to a task.
    if (nowMs >= dueMs.redirections && context.config.roots.some(({ cleanup }) => !cleanup)) {
      dueMs.redirections = nowMs + SCAN_MS.redirections;
      context.processes.read('redirected');
    }
    this.traceProcesses();
    if (nowMs >= dueMs.controls) {
      dueMs.controls = nowMs + MOST_WAIT_MS;
      const isRehearsing = context.isRehearsing();
      // What was only said during a pause is now to be done.
      for (const entry of this.wasRehearsing && !isRehearsing ? this.entries.values() : []) {
        this.inspectSoon(entry);
      }
      this.wasRehearsing = isRehearsing;
    }
    if (nowMs >= dueMs.peaks) {
      dueMs.peaks = nowMs + PEAKS_EVERY_MS;
      this.entries.forEach((entry) => this.reportPeak(entry));
    }
  }

  private look(entry: Entry, kill?: Kill): void {
    const { watch, wokenBy, passBytes } = entry;
    const { enforcer } = this.tools;
    const nowMs = this.clock.monotonicMs();
    const before = watch.task;
    this.timetable.delete(entry);
    entry.wokenBy = undefined;
    if (enforcer.isKilling(watch.path)) {
      return;
    }
    try {
      const sight = watch.look(nowMs, { wokenBy, passBytes, kill });
      this.space.noteChange(
        before ?? (nowMs - entry.activeAtMs < MOST_WAIT_MS ? undefined : watch.task),
        sight && watch.task,
      );
      if (enforcer.isKilling(watch.path)) {
        this.dueMs.kills = Math.min(this.dueMs.kills, nowMs + LEAST_WAIT_MS);
      }
      if (!sight) {
        this.drop(entry);
        return;
      }
      entry.waitMs = sight.waitMs;
      entry.activeAtMs = sight.hasChanged && before ? nowMs : entry.activeAtMs;
      if ((sight.hasChanged && before) || sight.needsClock) {
        this.directories?.disarm(watch.path);
      } else if (this.directories?.isArmed(watch.path)) {
        return;
      } else {
        // One more look follows, for what was written before the watch was on.
        this.directories?.arm(watch.path, sight.measured);
      }
      this.schedule(entry, sight.waitMs);
    } catch (error) {
      this.noteFailure(entry, error);
    }
  }

  private noteFailure(entry: Entry, error: unknown): void {
    // EAGAIN: a worker holds a lease on the log for a moment.
    const isBrief = codeOf(error) === 'EAGAIN';
    const { task } = entry.watch;
    entry.watch.invalidate();
    this.schedule(entry, isBrief ? 5 : MOST_WAIT_MS);
    if (!isBrief && task?.state === 'running') {
      this.complain(`enforcing its limits failed: ${messageOf(error)}`, labelOf(task));
    }
  }

  private lookAtWriters(device: number): void {
    for (const entry of this.timetable
      .items()
      .filter(({ watch: { task } }) => !task || (task.state !== 'finished' && usageOn(task, { device })))) {
      this.look(entry);
    }
  }

  private run(action: Action): void {
    if (action.kind === 'kill') {
      this.kill(action);
    } else if (action.kind !== 'warn') {
      this.act(action);
    }
  }

  /** One for each purpose is under way for a task at a time. */
  private act(action: FileAction): void {
    const path = pathOf(action.task.id);
    const key = `${purposeOf(action)} ${path}`;
    if (!this.acting.has(key)) {
      this.acting.set(key, path);
      this.host.act(action, key);
    }
  }

  private followOne({ address, record, isRunning, sizeBytes }: Followed, waitMs: number): void {
    const entry = this.entries.get(pathOf(address)) ?? this.add(address, -Infinity);
    const { watch } = entry;
    const hasNews = [watch.offer(record), watch.extend(address)].includes(true);
    entry.passBytes = sizeBytes;
    if (hasNews || (watch.task?.state === 'running') !== isRunning) {
      watch.invalidate();
    } else if (watch.task?.sizeBytes === sizeBytes) {
      return;
    }
    // Writes through `mmap`, or through another name, never reach inotify.
    this.schedule(entry, waitMs);
  }

  private traceProcesses(): void {
    const nowMs = this.clock.monotonicMs();
    const changed = this.context.processes.read().takeChanged();
    for (const { address, descriptors } of changed.length > 0 ? traceTasks(this.context, changed) : []) {
      const entry = this.entries.get(pathOf(address)) ?? this.add(address);
      const hasNewFiles = entry.watch.extend(address, descriptors);
      // A task that starts a hundred commands a second is not inspected for each.
      if (hasNewFiles || nowMs - entry.watch.inspectedAtMs > MOST_WAIT_MS || !entry.watch.hasItsProcess()) {
        this.inspectSoon(entry);
      }
    }
  }

  private startOver(): void {
    this.directories?.watchParents(this.context.openLayouts);
    this.entries.forEach((entry) => this.inspectSoon(entry));
    this.context.processes.beginRound();
    for (const { address, descriptors } of traceTasks(this.context, this.context.processes.read('redirected').all())) {
      this.arrive(address).watch.extend(address, descriptors);
    }
  }

  private arrive(address: Address): Entry {
    const entry = this.entries.get(pathOf(address)) ?? this.add(address);
    entry.watch.extend(address);
    entry.activeAtMs = this.clock.monotonicMs();
    this.inspectSoon(entry);
    return entry;
  }

  /** A task whose process is known cannot reach a limit before its next look. Any other may be a new run, with limits of its own. */
  private wake(path: string, name: string | undefined): void {
    const entry = this.entries.get(path);
    if (entry) {
      entry.wokenBy = name;
      this.schedule(entry, entry.watch.hasItsProcess() ? entry.waitMs : 0);
    }
  }

  private inspectSoon(entry: Entry): void {
    entry.watch.invalidate();
    this.directories?.disarm(entry.watch.path);
    this.schedule(entry, 0);
  }

  private schedule(entry: Entry, waitMs: number): void {
    this.timetable.add(entry, this.clock.monotonicMs(), waitMs);
  }

  private add(address: Address, activeAtMs = this.clock.monotonicMs()): Entry {
    const path = pathOf(address);
    const entry = { watch: new Watch(address, this.recalled.get(path), this.tools), activeAtMs, waitMs: 0 };
    this.entries.set(path, entry);
    return entry;
  }

  private drop(entry: Entry): void {
    this.reportPeak(entry);
    this.directories?.disarm(entry.watch.path);
    this.entries.delete(entry.watch.path);
    this.timetable.delete(entry);
  }

  private reportPeak({ watch: { task, trend } }: Entry): void {
    const peak = task && trend.takePeak(task);
    if (peak) {
      this.host.report(peak);
    }
  }

  private tasksOf({ pid, startTicks }: ProcessId): string[] {
    const isIts = (process: ProcessId): boolean => process.pid === pid && process.startTicks === startTicks;
    return [...this.entries.values()].flatMap(({ watch: { task, path } }) =>
      task?.state === 'running' && task.processes.some(isIts) ? path : [],
    );
  }

  private complain(reason: string, about: { path?: string } = {}): void {
    const key = `${about.path ?? ''} ${reason}`;
    if (!this.complaints.has(key) && this.complaints.size < MAX_COMPLAINTS) {
      this.complaints.add(key);
      this.host.report({ type: 'agent.error', ...about, reason });
    }
  }
}

function purposeOf(action: FileAction): string {
  if (action.kind !== 'trim') {
    return action.kind;
  }
  return typeof action.goal === 'string'
    ? action.goal
    : `${action.goal.device} ${String(action.goal.rotationBytes > 0)}`;
}
