/** Finds out who is behind a watched task: its processes, its job's settings, its fellow attempts, its unlinked logs. */
import { homesOf, ownerOf } from '../../layouts/attempts.js';
import { identityOf, mergeFacts } from '../../layouts/identity.js';
import { enterParent, isSamePlace, locate } from '../../layouts/places.js';
import { addUnseenLogs, isLog } from '../../layouts/task-files.js';
import { using } from '../../linux/file.js';
import { openFiles } from '../../linux/proc.js';
import type { ProcessTable } from '../../linux/process-table.js';
import type { Config } from '../../model/config.js';
import type { Claim, Layout } from '../../model/layout.js';
import type { Process } from '../../model/process.js';
import type { Measurement, Place } from '../../model/task.js';
import { headroomBytes } from '../../policy/limits.js';
import { resolveSettings } from '../../policy/settings.js';
import type { GuardHost } from './orders.js';
import type { Watch } from './watch.js';

/** Reading every process takes tens of milliseconds, so no one task may cause it more often than this. */
const SCAN_EVERY_MS = 10_000;
/** At this size, a task's processes are worth that search. */
const THOROUGH_BYTES = 2 ** 20;
const MAX_SEARCHED_PIDS = 16;

export class Detective {
  constructor(
    private readonly host: GuardHost,
    private readonly config: Config,
    readonly layouts: Layout[],
    readonly processes: ProcessTable,
  ) {}

  /** Finds a writing task's processes and settings well before they are needed. True if it found them just now. */
  investigate(watch: Watch, measured: Measurement, changed: boolean, mayHaveLostLog: boolean): boolean {
    const { wokenBy } = watch;
    watch.wokenBy = undefined;
    const missedLog =
      wokenBy !== undefined &&
      watch.home.layout.roleOf('', wokenBy) === 'log' &&
      !measured.files.some((file) => file.name === wokenBy);
    const isOutOfSight = measured.excess !== undefined && watch.unlinked.length === 0;
    if (mayHaveLostLog || missedLog || isOutOfSight) {
      this.findUnlinked(watch, measured, missedLog && watch.missedLog);
    }
    if (wokenBy !== undefined) {
      watch.missedLog = missedLog;
    }

    const isWorthSearch = changed && measured.sizeBytes >= watch.searchAtBytes && measured.files.some(isLog);
    const claims = isWorthSearch ? this.claims(watch, measured, measured.sizeBytes >= THOROUGH_BYTES) : undefined;
    if (claims) {
      watch.searchAtBytes = claims.length > 0 ? Infinity : measured.sizeBytes * 2;
    }
    if (claims || !watch.who) {
      this.identify(watch, measured, claims);
    }
    if (!watch.siblings && changed && headroomBytes(measured, watch.settings, 1, 0.25) < 0) {
      this.regroup(watch);
    }
    return claims !== undefined && (claims.length > 0 || watch.facts?.runsOnce === true);
  }

  /** The places that a process's output or working directory is in. */
  placesOf(process: Process): Place[] {
    return this.layouts.flatMap((layout) =>
      layout.traces(process).flatMap((path) => locate([layout], path)?.place ?? []),
    );
  }

  /** `thorough` reads every process if the new ones include no proven writer: an old one may have redirected since. */
  claims(watch: Watch, measured: Measurement, thorough: boolean): Claim[] {
    const find = (extent: 'new' | 'all'): Claim[] => watch.home.layout.claims(measured, this.processes.refresh(extent));
    let claims = find('new');
    if (thorough && !claims.some((claim) => claim.proven) && this.mayScan(watch)) {
      claims = find('all');
    }
    if (claims.length > 0) {
      watch.pids = claims.slice(0, MAX_SEARCHED_PIDS).map(({ process }) => process.pid);
    }
    return claims;
  }

  /** Without `claims` it goes by what is known already. */
  identify(watch: Watch, measured: Measurement, claims?: Claim[]): void {
    const learned = claims && watch.home.layout.learn(measured, claims);
    const facts = mergeFacts(watch.facts, learned, Boolean(claims?.length));
    if (claims?.length && measured.home && JSON.stringify(facts) !== JSON.stringify(watch.facts ?? {})) {
      this.host.learned({ path: watch.path, birthMs: measured.home.birthMs, facts });
    }
    watch.facts = facts;
    watch.who = identityOf(watch.home, measured.home, facts);
    watch.resolved = resolveSettings(this.config, watch.who);
  }

  /** Adds the attempts that have joined a reused JVM. True if there are any: they raise its limits. */
  regroup(watch: Watch): boolean {
    const { home } = watch;
    if (!home.layout.parseIndex) {
      return false;
    }
    const isSibling = (name: string): boolean =>
      name !== home.name &&
      home.layout.classify(home.parent, name) === 'task' &&
      home.layout.identify({ ...home, name }).job === watch.who?.job;
    // Listed once. Later ones are added as they arrive.
    watch.siblings ??= new Map(
      using(enterParent(home), (dir) =>
        [...dir.entries()].flatMap(({ name }) => (isSibling(name) ? [[name, undefined] as const] : [])),
      ),
    );
    const before = watch.places.length;
    for (const [name, known] of watch.siblings) {
      const place = { ...home, name };
      const homes = known ?? homesOf(place);
      if (known || !homes) {
        continue;
      }
      watch.siblings.set(name, homes);
      const isNew = homes.includes(home.name) && !watch.places.some((other) => other.name === name);
      if (isNew && ownerOf(place) === ownerOf(home)) {
        watch.places.push(place);
      }
    }
    return watch.places.length > before;
  }

  /** Looks among the descriptors of the task's processes and their parents; with `everywhere`, of all processes. */
  private findUnlinked(watch: Watch, measured: Measurement, everywhere: boolean): void {
    const all = everywhere && this.mayScan(watch);
    const isHere = (process: Process): boolean =>
      this.placesOf(process).some((place) => watch.places.some((own) => isSamePlace(own, place)));
    const table = [...this.processes.refresh(all ? 'all' : 'new').all()];
    const own = table
      .filter((process) => watch.pids.includes(process.pid) || isHere(process))
      .slice(0, MAX_SEARCHED_PIDS);
    const pids = new Set(all ? table.map(({ pid }) => pid) : own.flatMap(({ pid, parent }) => [pid, parent]));
    const open = [...pids].flatMap((pid) => openFiles(pid));
    watch.unlinked = addUnseenLogs(measured, watch.places, [...watch.unlinked, ...open]).filter(
      (file, position, files) => files.findIndex(({ descriptor }) => descriptor === file.descriptor) === position,
    );
  }

  private mayScan(watch: Watch): boolean {
    const nowMs = this.host.clock.monotonicMs();
    if (nowMs - watch.scannedAtMs < SCAN_EVERY_MS) {
      return false;
    }
    watch.scannedAtMs = nowMs;
    return true;
  }
}
