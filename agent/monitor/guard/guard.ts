/**
 * Decides when to look at which task. One that is writing is looked at again before it could reach a limit; one that
 * is idle is left to inotify. It knows nothing of threads: its owner calls `tick` when it says.
 */
import { createLayouts } from '../../layouts/create.js';
import { closeRoot, keyOf, openRoot } from '../../layouts/places.js';
import type { Inotify } from '../../linux/inotify.js';
import { ProcessTable } from '../../linux/process-table.js';
import { codeOf } from '../../linux/sys.js';
import type { Layout } from '../../model/layout.js';
import type { Process } from '../../model/process.js';
import type { Disk, Place } from '../../model/task.js';
import { headroomBytes, timeToWriteMs } from '../../policy/limits.js';
import { Controls } from '../../state/controls.js';
import { messageOf } from '../../text/errors.js';
import { Detective } from './detective.js';
import { Enforcer } from './enforcer.js';
import { Lookout } from './lookout.js';
import type { GuardHost, Orders, TaskRef } from './orders.js';
import { SpaceWatch } from './space-watch.js';
import { Teller } from './teller.js';
import { Watch } from './watch.js';

const [LEAST_WAIT_MS, MOST_WAIT_MS] = [0.25, 1000];
const [SCAN_MS, BLIND_SCAN_MS] = [1000, 50];
/** Several times what measuring an entry takes. Timing the look instead would mistake being descheduled for work. */
const WAIT_PER_ENTRY_MS = 0.02;
/** A pass may have listed the roots before a task arrived, so its word does not drop a task this new. */
const KEEP_NEW_MS = 60_000;

export class Guard {
  private readonly watches = new Map<string, Watch>();
  private readonly timed = new Set<Watch>();
  private readonly layouts: Layout[];
  private readonly detective: Detective;
  private readonly teller: Teller;
  private readonly enforcer: Enforcer;
  private readonly space: SpaceWatch;
  private readonly lookout: Lookout | undefined;
  private readonly complaints = new Set<string>();
  private scanAtMs = 0;
  private spaceAtMs = 0;

  /** Without `inotify` it looks only at the tasks that it is given, and at those that processes lead to. */
  constructor(
    private readonly host: GuardHost,
    { config, open, disks, dryRun }: Orders,
    inotify?: Inotify,
  ) {
    const controls = new Controls(config.stateDir);
    this.layouts = createLayouts(config.roots);
    const usable = this.layouts.filter((layout, position) => open.includes(position) && tryOpen(layout));
    this.detective = new Detective(host, config, usable, new ProcessTable());
    this.teller = new Teller(host, () => dryRun || controls.isPaused(host.clock.wallMs()));
    this.enforcer = new Enforcer(config, host.clock, this.detective, this.teller);
    this.space = new SpaceWatch(disks, config.node, {
      askForPass: () => host.askForPass?.(),
      runningBytes: (device) => [...this.timed].reduce((sum, watch) => sum + watch.bytesOn(device), 0),
      trim: (device, bytes, cause) => this.trimLargest(device, bytes, cause),
    });
    this.lookout =
      inotify &&
      new Lookout(inotify, usable, {
        arrived: (place) => this.arrive(place),
        wrote: (watch) => this.schedule(watch, watch.pids.length > 0 ? watch.waitMs : 0),
        blind: (reason) => this.complain(reason),
      });
    this.lookout?.watchParents();
    if (usable.length > 0) {
      this.trace(this.detective.processes.refresh('all').all());
    }
  }

  get killing(): Watch[] {
    return [...this.timed].filter((watch) => watch.kill);
  }

  /** What a guard with older orders has said, so that it is not said again. */
  inherit(earlier: Guard): void {
    for (const old of earlier.watches.values()) {
      const watch = this.watches.get(old.path);
      for (const told of old.told) {
        if (told !== 'over') {
          watch?.told.add(told);
        }
      }
      if (watch) {
        watch.facts = old.facts;
      }
    }
  }

  /** Takes a pass's word for which tasks need watching. */
  follow(refs: TaskRef[], disks: Disk[]): void {
    const nowMs = this.host.clock.monotonicMs();
    const wanted = new Set<Watch>();
    this.space.disks = disks;
    for (const ref of refs) {
      const watch = this.watchOf(ref);
      if (!watch) {
        continue;
      }
      wanted.add(watch);
      // Writes through mmap, or through another name, never reach inotify.
      const isDue = !watch.who || watch.sizeBytes !== ref.sizeBytes || watch.told.has('over');
      watch.isNews ||= ref.running && !watch.who;
      // Spread out, so that a thousand first looks do not keep a flood waiting.
      if (isDue) {
        this.schedule(watch, ref.running ? 0 : wanted.size * LEAST_WAIT_MS);
      }
    }
    for (const watch of this.watches.values()) {
      const isNeeded = wanted.has(watch) || watch.kill !== undefined || watch.unlinked.length > 0;
      if (!isNeeded && nowMs - watch.activeAtMs > KEEP_NEW_MS) {
        this.drop(watch);
      }
    }
    if (this.lookout?.isBlind) {
      this.lookout.watchParents();
    }
    this.trace(this.detective.processes.refresh('listed').recent);
  }

  /** After the kernel has dropped events. */
  resynchronise(): void {
    this.complain("inotify's queue overflowed; raise fs.inotify.max_queued_events");
    this.lookout?.watchParents();
    for (const watch of this.watches.values()) {
      this.arrive(watch.home);
    }
    this.trace(this.detective.processes.refresh('all').all());
    this.host.askForPass?.();
  }

  trimForSpace(ref: TaskRef, device: number, cause: string): number {
    const watch = this.watchOf(ref);
    return watch ? this.trimOne(watch, device, cause) : 0;
  }

  /** Does what is due. Returns the time until more will be. */
  tick(): number {
    const { clock } = this.host;
    const nowMs = clock.monotonicMs();
    if (nowMs >= this.scanAtMs) {
      this.scanAtMs = nowMs + (this.lookout && !this.lookout.isBlind ? SCAN_MS : BLIND_SCAN_MS);
      this.trace(this.detective.processes.refresh('new').recent);
    }
    const due = [...this.timed].filter((watch) => watch.dueMs <= nowMs);
    for (const watch of due) {
      this.lookSafely(watch);
    }
    if (this.host.askForPass && nowMs >= this.spaceAtMs) {
      this.spaceAtMs = nowMs + Math.min(this.space.check(), MOST_WAIT_MS);
    }
    let nextMs = Math.min(this.scanAtMs, this.host.askForPass && this.timed.size > 0 ? this.spaceAtMs : Infinity);
    for (const watch of this.timed) {
      nextMs = Math.min(nextMs, watch.dueMs);
    }
    return Math.max(0, nextMs - clock.monotonicMs());
  }

  lookAtAll(): void {
    for (const watch of [...this.timed]) {
      this.lookSafely(watch);
    }
  }

  /** Takes kills that have begun one round further, and nothing else. True while there are any. */
  finishKills(): boolean {
    for (const watch of this.killing) {
      this.lookSafely(watch);
    }
    return this.killing.length > 0;
  }

  close(): void {
    this.lookout?.close();
    for (const watch of this.watches.values()) {
      watch.disarm();
    }
    for (const layout of this.layouts) {
      closeRoot(layout);
    }
  }

  private lookSafely(watch: Watch): void {
    this.timed.delete(watch);
    watch.dueMs = Infinity;
    try {
      this.look(watch);
    } catch (error) {
      // EAGAIN: the pass holds a lease on the log for a moment.
      const isBrief = codeOf(error) === 'EAGAIN';
      this.schedule(watch, isBrief || watch.kill ? 5 : MOST_WAIT_MS);
      // A task that cannot even be measured is the pass's to report.
      if (isBrief || !watch.who || watch.told.has('error')) {
        return;
      }
      watch.told.add('error');
      this.teller.report(watch, { type: 'agent.error', reason: `enforcing its limits failed: ${messageOf(error)}` });
    }
  }

  private look(watch: Watch): void {
    const startMs = this.host.clock.monotonicMs();
    const measured = watch.measure();

    const isFirst = !watch.who;
    const { changed, grew, lostLog } = watch.note(measured);
    if (watch.kill) {
      this.enforcer.advance(watch, measured);
    } else {
      if (this.detective.investigate(watch, measured, changed, lostLog || (isFirst && changed))) {
        this.enforcer.tellRefusals(watch, measured);
      }
      if (measured.parts.length === 0) {
        return this.drop(watch);
      }
      this.enforcer.enforce(watch, measured, grew);
    }
    if (changed) {
      watch.activeAtMs = startMs;
    }

    if (watch.kill) {
      return this.schedule(watch, Math.min(20, Math.max(LEAST_WAIT_MS, (startMs - watch.kill.action.startMs) / 8)));
    }
    const headroom = headroomBytes(measured, watch.settings, watch.attempts, 1);
    const waitMs = headroom < 0 && watch.told.has('over') ? MOST_WAIT_MS : timeToWriteMs(Math.abs(headroom));
    // However many files a task makes, it cannot keep the guard from the others.
    watch.waitMs = Math.max(
      LEAST_WAIT_MS,
      (measured.files.length + measured.folders.length) * WAIT_PER_ENTRY_MS,
      Math.min(waitMs, MOST_WAIT_MS),
    );
    if (changed || watch.unlinked.length > 0) {
      watch.disarm();
    } else if (watch.cancels.length > 0) {
      return;
    }
    // One more look follows, for what was written before the watch was on.
    else {
      this.lookout?.arm(watch, measured);
    }
    this.schedule(watch, watch.waitMs);
  }

  /** Waits are cut to a common grid, so that a hundred tasks cost one waking and not a hundred. */
  private schedule(watch: Watch, waitMs: number): void {
    const gridMs = 2 ** Math.floor(Math.log2(Math.max(waitMs, LEAST_WAIT_MS) / 2));
    watch.dueMs = Math.min(watch.dueMs, Math.floor((this.host.clock.monotonicMs() + waitMs) / gridMs) * gridMs);
    this.timed.add(watch);
  }

  private arrive(place: Place): void {
    const watch = this.watches.get(keyOf(place)) ?? this.add(place);
    watch.disarm();
    watch.isNews = true;
    watch.searchAtBytes = 0;
    this.schedule(watch, 0);
    if (!place.layout.parseIndex) {
      return;
    }
    const { job } = place.layout.identify(place);
    for (const other of this.watches.values()) {
      if (other.siblings && other !== watch && other.who?.job === job) {
        other.siblings.set(place.name, undefined);
      }
    }
  }

  private trace(processes: Iterable<Process>): void {
    for (const process of processes) {
      for (const place of this.detective.placesOf(process)) {
        const known = this.watches.get(keyOf(place));
        if (!known) {
          this.arrive(place);
        }
        // A task that has come back may ask for other settings.
        else if (!known.pids.includes(process.pid) && !this.timed.has(known)) {
          known.searchAtBytes = 0;
        }
      }
    }
  }

  private watchOf({ root, parent, names, sizeBytes, facts }: TaskRef): Watch | undefined {
    const layout = this.layouts[root];
    const places = layout ? names.map((name) => ({ layout, parent, name })) : [];
    const [home] = places;
    if (!home) {
      return undefined;
    }
    const watch = this.watches.get(keyOf(home)) ?? this.add(home);
    if (places.length > watch.places.length) {
      watch.places = places;
    }
    watch.passSizeBytes = sizeBytes;
    if (facts) {
      watch.facts = { ...facts, ...watch.facts };
    }
    return watch;
  }

  private add(place: Place): Watch {
    const watch = new Watch(place);
    this.watches.set(watch.path, watch);
    return watch;
  }

  private drop(watch: Watch): void {
    watch.disarm();
    this.watches.delete(watch.path);
    this.timed.delete(watch);
  }

  private trimLargest(device: number, bytes: number, cause: string): void {
    let toFree = bytes;
    for (const watch of [...this.timed].sort((a, b) => b.bytesOn(device) - a.bytesOn(device))) {
      if (toFree > 0) {
        toFree -= this.trimOne(watch, device, cause);
      }
    }
  }

  private trimOne(watch: Watch, device: number, cause: string): number {
    try {
      return this.enforcer.trimForSpace(watch, device, cause);
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') {
        this.complain(`trimming ${watch.path} failed: ${messageOf(error)}`, '');
      }
      return 0;
    }
  }

  private complain(reason: string, outcome = '. The guard looks by the clock instead, which is slower'): void {
    if (this.complaints.has(reason) || this.complaints.size > 100) {
      return;
    }
    this.complaints.add(reason);
    this.host.report({ type: 'agent.error', reason: reason + outcome });
  }
}

/** The pass has just opened it too, and reports it if it has gone since. */
function tryOpen(layout: Layout): boolean {
  try {
    openRoot(layout);
    return true;
  } catch {
    return false;
  }
}
