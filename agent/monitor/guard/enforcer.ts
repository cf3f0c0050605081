/** Warns, kills or trims one task. */
import { Kill } from '../../actions/kill.js';
import { treeOf } from '../../actions/process-tree.js';
import { trimForSpace, trimToLimits } from '../../actions/trim.js';
import { isSamePlace } from '../../layouts/places.js';
import { hasWriter } from '../../layouts/task-files.js';
import type { Config } from '../../model/config.js';
import type { Claim } from '../../model/layout.js';
import type { Process } from '../../model/process.js';
import type { Clock, Measurement } from '../../model/task.js';
import { describeStanding, type Standing } from '../../policy/limits.js';
import { formatBytes } from '../../text/format.js';
import type { Detective } from './detective.js';
import { advice, type Teller } from './teller.js';
import type { Watch } from './watch.js';

const TRIM_REPORT_EVERY_MS = 60_000;
/** Growth during a kill beyond this is from a writer that the kill does not reach. */
const LEAK_BYTES = 64 * 2 ** 20;
const LOOKS_FOR_TREE = 3;
const FATES = { kill: 'the task is killed', trim: 'its logs are trimmed', warn: 'nothing more is done' };

export class Enforcer {
  constructor(
    private readonly config: Config,
    private readonly clock: Clock,
    private readonly detective: Detective,
    private readonly teller: Teller,
  ) {}

  enforce(watch: Watch, measurement: Measurement, grew: boolean): void {
    if (!this.hasWork(watch, watch.standing(measurement))) {
      return;
    }
    const measured = this.detective.regroup(watch) ? watch.measure() : measurement;
    let claims = this.detective.claims(watch, measured, false);
    if (claims.length === 0 && !hasWriter(measured.files)) {
      // Either it has just ended, or it opens its log anew for each write. Only more growth tells which.
      const again = grew && watch.told.has('unclaimed');
      if (grew) {
        watch.told.add('unclaimed');
      }
      if (!again) {
        return;
      }
    } else {
      watch.told.delete('unclaimed');
      if (!claims.some((claim) => claim.proven)) {
        claims = this.detective.claims(watch, measured, true);
      }
    }
    if (watch.searchAtBytes < Infinity) {
      this.detective.identify(watch, measured, claims);
    }
    const standing = watch.standing(measured);
    if (!this.hasWork(watch, standing)) {
      return;
    }
    if (standing.level === 'warn' || watch.settings.onLimit === 'warn') {
      this.warn(watch, measured, standing);
    } else if (watch.settings.onLimit === 'trim') {
      this.trim(watch, measured, standing);
    } else {
      this.kill(watch, measured, standing, claims);
    }
  }

  /** Takes a kill one round further. */
  advance(watch: Watch, measured: Measurement): void {
    if (!watch.kill) {
      return;
    }
    const { action } = watch.kill;
    const now = watch.standing(measured);
    const remaining = (extent: 'new' | 'all'): Process[] => {
      const { members } = action;
      const claims = watch.home.layout.claims(measured, this.detective.processes.refresh(extent));
      // With the task under its limit again, a new writer is the launcher's retry, which has emptied the log.
      const hasStranger = claims.some(({ process }) => !members.some(({ pid }) => pid === process.pid));
      const isRetry = hasStranger && watch.standing(watch.measure()).level !== 'over';
      return this.treeOf(watch, measured, isRetry ? [] : claims, members);
    };
    let tree = remaining('new');
    if (tree.length === 0) {
      tree = remaining('all');
    }
    action.advance(tree, this.clock.monotonicMs(), measured.sizeBytes);
    const standing = now.level === 'over' ? now : watch.kill.standing;
    if (tree.length === 0) {
      const reason = describeStanding(standing);
      this.teller.notify(watch.measure(), `killed: ${reason}. ${advice(watch, standing)}`, 'stderr');
      this.teller.report(watch, { type: 'task.killed', reason, processes: action.members.length }, standing);
      watch.kill = undefined;
      watch.told.clear();
      watch.note(watch.measure());
      // Whatever starts it again is out of our reach, and killing alone would let the log grow for ever.
      if (watch.kills++ > 0) {
        this.trim(watch, measured, standing);
      }
    } else if (action.failure) {
      watch.kill = undefined;
      this.giveUp(watch, measured, standing, action.failure);
    } else if (measured.sizeBytes - action.startBytes > LEAK_BYTES) {
      this.trim(watch, measured, standing);
    }
  }

  trimForSpace(watch: Watch, device: number, cause: string): number {
    if (!watch.who) {
      this.detective.identify(watch, watch.measure());
    }
    // An attempt that we did not know of would have its predecessor's tail taken for its own middle.
    this.detective.regroup(watch);
    const measured = watch.measure();
    if (!hasWriter(measured.files)) {
      return 0;
    }
    const freedBytes = trimForSpace(measured, watch.settings, this.teller.isDry(), device);
    this.tellTrim(watch, measured, freedBytes, cause, 'Only the middle of its logs is gone, and it runs on.');
    return freedBytes;
  }

  /** A job that asked for something that it cannot have is told so while it runs. */
  tellRefusals(watch: Watch, measured: Measurement): void {
    const refusals = watch.resolved?.refusals ?? [];
    if (refusals.length === 0 || watch.told.has('refusals')) {
      return;
    }
    watch.told.add('refusals');
    for (const reason of refusals) {
      this.teller.once(watch, measured, reason, `note: ${reason}.`, {
        type: 'task.warned',
        reason,
        setting: 'jobCeiling',
      });
    }
  }

  private hasWork({ told, settings }: Watch, { level }: Standing): boolean {
    if (level !== 'over') {
      return level === 'warn' && !told.has('warning');
    }
    return !told.has('over') || (settings.onLimit !== 'warn' && !this.teller.isDry());
  }

  private warn(watch: Watch, measured: Measurement, standing: Standing): void {
    const isOver = standing.level === 'over';
    const [sign, reason] = [isOver ? 'over its limit: ' : 'warning: ', describeStanding(standing)];
    const fate = isOver ? '' : `Past the limit, ${FATES[watch.settings.onLimit]}. `;
    watch.told.add(isOver ? 'over' : 'warning');
    const text = `${sign}${reason}. ${fate}${advice(watch, standing)}`;
    this.teller.once(watch, measured, `] ${sign}`, text, { type: 'task.warned', reason }, standing);
  }

  private kill(watch: Watch, measured: Measurement, standing: Standing, claims: Claim[]): void {
    let tree = this.treeOf(watch, measured, claims);
    // Its writer may have ended, or moved on to a log that the measurement lacks.
    for (let looks = 1; tree.length === 0 && looks < LOOKS_FOR_TREE && !watch.told.has('unkillable'); looks++) {
      const fresh = watch.measure();
      const freshClaims = this.detective.claims(watch, fresh, false);
      if (freshClaims.length === 0 && !hasWriter(fresh.files) && !watch.told.has('unclaimed')) {
        return;
      }
      tree = this.treeOf(watch, fresh, freshClaims);
    }
    const reason = describeStanding(standing);
    if (tree.length === 0) {
      const why = claims.some((claim) => claim.proven && !claim.byPidFile)
        ? 'its processes are ones that are never signalled'
        : 'no process is proven to be its own';
      this.giveUp(watch, measured, standing, why);
    } else if (this.teller.isDry()) {
      watch.told.add('over');
      this.teller.report(watch, { type: 'task.killed', reason, processes: tree.length }, standing);
    } else {
      const action = new Kill(tree, this.clock.monotonicMs(), measured.sizeBytes, this.config.timing.killGrace);
      watch.kill = { action, standing };
      // A kill that failed before is tried again, but it is no news until it works.
      if (action.failure) {
        this.advance(watch, measured);
      } else if (!watch.told.has('unkillable')) {
        this.teller.notify(measured, `killed: ${reason}. ${advice(watch, standing)}`);
      }
    }
  }

  private giveUp(watch: Watch, measured: Measurement, standing: Standing, why: string): void {
    if (!watch.told.has('unkillable')) {
      const reason = `${describeStanding(standing)}, but ${why}`;
      watch.told.add('unkillable');
      this.teller.report(watch, { type: 'task.unkillable', reason }, standing);
    }
    this.trim(watch, measured, standing);
  }

  private trim(watch: Watch, measured: Measurement, standing: Standing): void {
    const isDry = this.teller.isDry();
    if (isDry) {
      watch.told.add('over');
    }
    const freedBytes = trimToLimits(measured, watch.settings, watch.attempts, isDry);
    watch.passSizeBytes -= freedBytes;
    this.tellTrim(watch, measured, freedBytes, describeStanding(standing), advice(watch, standing), standing);
  }

  /** A flood is trimmed many times a second. The first is told at once, and the rest in sums. */
  private tellTrim(
    watch: Watch,
    measured: Measurement,
    bytes: number,
    reason: string,
    what: string,
    standing?: Standing,
  ): void {
    const nowMs = this.clock.monotonicMs();
    const freedBytes = (this.teller.isDry() ? 0 : watch.trimmed.unreportedBytes) + bytes;
    watch.trimmed.unreportedBytes = freedBytes;
    if (bytes === 0 || nowMs - watch.trimmed.atMs < TRIM_REPORT_EVERY_MS) {
      return;
    }
    watch.trimmed = { atMs: nowMs, unreportedBytes: 0 };
    if (!this.teller.isDry()) {
      this.teller.notify(measured, `trimmed by ${formatBytes(freedBytes)}: ${reason}. ${what}`);
    }
    const setting = standing?.setting ?? 'minFreeSpace';
    this.teller.report(watch, { type: 'task.trimmed', reason, freedBytes, setting }, standing);
  }

  private treeOf(watch: Watch, { files }: Measurement, claims: Claim[], earlier?: Process[]): Process[] {
    const { detective } = this;
    const isOfAnotherTask = (process: Process): boolean =>
      detective.placesOf(process).some((place) => !watch.places.some((own) => isSamePlace(own, place)));
    return treeOf(
      claims,
      files,
      { processes: detective.processes, protect: this.config.protect, isOfAnotherTask },
      earlier,
    );
  }
}
