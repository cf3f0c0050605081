/** The tasks that the guard follows. One that is writing is looked at by the clock; one that is idle is left to inotify. */
import type { Inotify } from '../linux/inotify.js';
import { codeOf } from '../linux/sys.js';
import type { Kill } from '../model/action.js';
import type { TaskRecord } from '../model/record.js';
import { type Address, pathOf, type Task } from '../model/task.js';
import { labelOf } from '../monitor/executors/reports.js';
import type { Followed, GuardHost } from '../monitor/guard-link.js';
import { messageOf } from '../text/errors.js';
import { DirectoryWatcher } from './directory-watcher.js';
import { hasItsProcess } from './inspection-plan.js';
import { MOST_WAIT_MS, Timetable } from './timing.js';
import { type Finding, type Tools, Watch } from './watch.js';

/** A pass may have listed the roots before a task arrived, so its word does not drop a task this new. */
const KEEP_NEW_MS = 15_000;
/** A worker holds a lease on a log for about this long. */
const LEASE_MS = 5;
export const SLOWER = 'The guard looks by the clock instead, which is slower';

export interface Listener extends Pick<GuardHost, 'report'> {
  /** `before` is undefined for a task that has only just been made, and `after` for one that is gone. */
  resized(before: Task | undefined, after: Task | undefined): void;
  complain(reason: string, about?: { path?: string }): void;
}

/** A watch, and what is kept about looking at it. */
interface Post {
  readonly watch: Watch;
  /** When it last showed a sign of life. */
  activeAtMs: number;
  waitMs: number;
  written?: string;
}

export class WatchList {
  readonly directories: DirectoryWatcher | undefined;
  /** By path: the records of an earlier agent's running tasks. */
  recalled = new Map<string, TaskRecord>();
  private readonly posts = new Map<string, Post>();
  private readonly timetable = new Timetable<Post>();

  constructor(
    private readonly tools: Tools,
    private readonly listener: Listener,
    inotify: Inotify | undefined,
  ) {
    this.directories =
      inotify &&
      new DirectoryWatcher(inotify, {
        arrived: (address) => this.arrive(address),
        wrote: (path, name) => this.wake(path, name),
        failed: (reason) => listener.complain(`${reason}. ${SLOWER}`),
      });
  }

  get nextDueMs(): number {
    return this.timetable.nextMs();
  }

  get(path: string): Watch | undefined {
    return this.posts.get(path)?.watch;
  }

  /** As last looked at. */
  tasks(): Task[] {
    return [...this.posts.values()].flatMap(({ watch }) => watch.task ?? []);
  }

  /** Those that are on the clock. */
  writers(): Task[] {
    return this.timetable.items().flatMap(({ watch }) => watch.task ?? []);
  }

  arrive(address: Address, descriptors?: readonly string[]): void {
    const post = this.postOf(address);
    post.watch.extend(address, descriptors);
    post.activeAtMs = this.nowMs();
    this.inspectSoon(post.watch.path);
  }

  /** A new process leads to it. A task that starts a hundred commands a second is not inspected for each. */
  trace(address: Address, descriptors: readonly string[]): void {
    const { watch } = this.postOf(address);
    const hasNewFiles = watch.extend(address, descriptors);
    if (hasNewFiles || !watch.inspections.isRecent(this.nowMs()) || !hasItsProcess(watch.task)) {
      this.inspectSoon(watch.path);
    }
  }

  /** A pass has seen it. Writes through `mmap`, or through another name, never reach inotify. */
  follow({ address, record, isRunning, sizeBytes }: Followed, waitMs: number): void {
    const post = this.postOf(address, -Infinity);
    const { watch } = post;
    const hasNewRecord = watch.offer(record);
    const hasNewFiles = watch.extend(address);
    if (hasNewRecord || hasNewFiles || (watch.task?.state === 'running') !== isRunning) {
      watch.inspections.ask();
      this.schedule(post, waitMs);
    } else if (watch.task?.sizeBytes !== sizeBytes) {
      this.schedule(post, waitMs);
    }
  }

  /** Drops the tasks that a pass does not want followed, unless the guard knows better. */
  keepOnly(isWanted: (path: string) => boolean): void {
    for (const [path, post] of this.posts) {
      const { task } = post.watch;
      const isKept = isWanted(path) || this.nowMs() - post.activeAtMs <= KEEP_NEW_MS || hasItsProcess(task);
      if (!isKept) {
        this.drop(post);
      } else if (task?.state !== 'running') {
        this.reportPeak(path);
      }
    }
  }

  inspectSoon(path: string): void {
    const post = this.posts.get(path);
    if (post) {
      post.watch.inspections.ask();
      this.directories?.disarm(path);
      this.schedule(post, 0);
    }
  }

  inspectAllSoon(): void {
    this.posts.forEach((_post, path) => this.inspectSoon(path));
  }

  /** Looks at the tasks that are due, as far as it gets by `untilMs`. */
  lookAtDue(untilMs: number): void {
    for (const post of this.timetable.dueBy(this.nowMs(), ({ activeAtMs }) => activeAtMs)) {
      this.look(post);
      if (this.nowMs() > untilMs) {
        return;
      }
    }
  }

  /** Some of the tasks on the clock, and any that has not been looked at yet, are due now. */
  hasten(isWanted: (task: Task) => boolean): void {
    for (const post of this.timetable.items()) {
      if (!post.watch.task || isWanted(post.watch.task)) {
        this.schedule(post, 0);
      }
    }
  }

  kill(action: Kill): void {
    this.look(this.postOf(action.task.id), action);
  }

  reportPeak(path: string): void {
    const watch = this.get(path);
    const peak = watch?.task && watch.trend.takePeak(watch.task);
    if (peak) {
      this.listener.report(peak);
    }
  }

  reportPeaks(): void {
    this.posts.forEach((_post, path) => this.reportPeak(path));
  }

  close(): void {
    this.posts.forEach((post) => this.drop(post));
    this.directories?.close();
  }

  private look(post: Post, kill?: Kill): void {
    const { watch, written } = post;
    const nowMs = this.nowMs();
    const before = watch.task;
    this.timetable.delete(post);
    post.written = undefined;
    if (this.tools.enforcer.kills.has(watch.path)) {
      return;
    }
    try {
      const finding = kill ? watch.inspect(nowMs, kill) : watch.look(nowMs, written);
      if (!finding) {
        this.listener.resized(before, undefined);
        this.drop(post);
        return;
      }
      // What an older task holds when it is first met, the disk has counted long ago.
      if (before ?? this.isNewborn(finding)) {
        this.listener.resized(before, watch.task);
      }
      this.planNextLook(post, finding, finding.hasChanged && before !== undefined);
    } catch (error) {
      this.noteFailure(post, error);
    }
  }

  private isNewborn({ measured }: Finding): boolean {
    return this.tools.context.clock.wallMs() - (measured.home?.birthMs ?? 0) < MOST_WAIT_MS;
  }

  private planNextLook(post: Post, finding: Finding, isWriting: boolean): void {
    const { path } = post.watch;
    post.waitMs = finding.waitMs;
    if (isWriting) {
      post.activeAtMs = this.nowMs();
    }
    if (isWriting || finding.needsClock) {
      this.directories?.disarm(path);
    } else if (this.directories?.isArmed(path)) {
      this.schedule(post, finding.idleWaitMs);
      return;
    } else {
      // One more look follows, for what was written before inotify was on.
      this.directories?.arm(path, finding.measured);
    }
    this.schedule(post, finding.waitMs);
  }

  private noteFailure(post: Post, error: unknown): void {
    const isLeased = codeOf(error) === 'EAGAIN';
    const { task } = post.watch;
    post.watch.inspections.ask();
    this.schedule(post, isLeased ? LEASE_MS : MOST_WAIT_MS);
    if (!isLeased && task?.state === 'running') {
      this.listener.complain(`enforcing its limits failed: ${messageOf(error)}`, labelOf(task));
    }
  }

  /** A task whose process is known cannot reach a limit before its next look. Any other may be a new run, with limits of its own. */
  private wake(path: string, name: string | undefined): void {
    const post = this.posts.get(path);
    if (post) {
      post.written = name;
      post.activeAtMs = this.nowMs();
      this.schedule(post, hasItsProcess(post.watch.task) ? post.waitMs : 0);
    }
  }

  private schedule(post: Post, waitMs: number): void {
    if (waitMs < Infinity) {
      this.timetable.add(post, this.nowMs(), waitMs);
    }
  }

  private postOf(address: Address, activeAtMs = this.nowMs()): Post {
    const path = pathOf(address);
    const post = this.posts.get(path) ?? {
      watch: new Watch(address, this.recalled.get(path), this.tools),
      activeAtMs,
      waitMs: 0,
    };
    this.posts.set(path, post);
    return post;
  }

  private drop(post: Post): void {
    const { path } = post.watch;
    this.reportPeak(path);
    this.directories?.disarm(path);
    this.posts.delete(path);
    this.timetable.delete(post);
  }

  private nowMs(): number {
    return this.tools.context.clock.monotonicMs();
  }
}
