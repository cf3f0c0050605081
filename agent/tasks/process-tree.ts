/** The processes that one kill may signal, as they come and go. It needs nothing of the task's disk. */
import { isStepDaemon } from '../layouts/slurm/jobs.js';
import { commandLine, isForWriting } from '../linux/proc.js';
import type { Jobs } from '../model/layout.js';
import { isLog, type TaskFile } from '../model/measurement.js';
import { orderOf, type Process, type Processes } from '../model/process.js';
import { matchesGlob } from '../text/glob.js';
import type { Context } from './context.js';
import type { Inspection } from './inspect.js';
import { type KnownTasks, Neighbours } from './neighbours.js';
import { isRoot, type Offenders } from './offenders.js';
import { isOpenFile } from './proof.js';
import { ancestry, reach } from './reach.js';

const MAX_REMEMBERED = 65_536;
/** The agent gains no ancestors, so what has been read is good for hundreds of kills. */
const ANCESTRY_LASTS_MS = 1000;

let ancestors = { atMs: -Infinity, pids: [process.pid] };

export class ProcessTree {
  /** Everything that was ever in it. A member's orphans can be found only through it. */
  private readonly members = new Map<number, Process>();
  private readonly spared = new Set<number>([1]);
  private readonly examined = new Set<number>();
  private readonly processes: Processes;
  private readonly neighbours: Neighbours;
  private readonly logs: TaskFile[];
  private readonly job: { jobs: Jobs; id: string } | undefined;
  private readonly protect: readonly string[];

  constructor(
    context: Context,
    inspection: Inspection,
    private readonly offenders: Offenders,
    knownTasks: KnownTasks,
  ) {
    this.processes = context.processes;
    this.protect = context.config.protect;
    this.neighbours = new Neighbours(context, inspection, knownTasks);
    this.logs = inspection.measured.files.filter(isLog);
    const jobs = inspection.places[0]?.layout.jobs;
    const member = inspection.claims.find(({ proof }) => proof === 'scheduler');
    const id = member && jobs?.jobOf(member.process, this.processes);
    this.job = jobs && id !== undefined ? { jobs, id } : undefined;
    for (const pid of [...agentsAncestry(this.processes), ...offenders.spared.map((one) => one.pid)]) {
      this.spared.add(pid);
    }
  }

  get size(): number {
    return this.members.size;
  }

  /** The `orderOf` its newest member. */
  get newest(): number {
    return [...this.members.values()].reduce((most, member) => Math.max(most, orderOf(member)), 0);
  }

  /** What is alive of it now. */
  current(): Process[] {
    const seeds = [...this.offenders.seeds, ...this.members.values(), ...this.latecomers()];
    // Who is spared depends on who else is there, so all are examined before any is taken.
    const everyone = reach(seeds, this.processes);
    const strangers = everyone.filter((one) => !this.examined.has(orderOf(one)));
    for (const stranger of strangers) {
      this.examine(stranger);
    }
    const alive =
      strangers.length === 0 && everyone.every(({ pid }) => this.members.has(pid))
        ? everyone
        : reach(seeds, this.processes, (one, leader) => this.admits(one, leader));
    for (const member of alive.slice(0, MAX_REMEMBERED - this.members.size)) {
      this.members.set(member.pid, member);
    }
    return alive;
  }

  /** A job's other members; or writers that were forked just as their parent died. A launcher's retry has a parent. */
  private latecomers(): Process[] {
    if (this.job) {
      return this.job.jobs
        .membersOf(this.job.id, this.processes)
        .filter((one) => this.offenders.owner === 0 || !isRoot(one));
    }
    const sessions = new Set([...this.members.values()].map(({ session }) => session));
    const isOrphan = ({ parent, session, pid }: Process): boolean =>
      pid !== session && sessions.has(session) && this.processes.get(parent)?.session !== session;
    const offended = this.logs.filter((log) =>
      this.offenders.seeds.some(({ outputs }) => outputs.some((open) => isOpenFile(open, log))),
    );
    const oldest = Math.min(...this.offenders.seeds.map(orderOf));
    return offended
      .flatMap((log) =>
        this.processes.writingTo(log.stat.inode).map(({ pid }) => ({ log, now: this.processes.reread(pid) })),
      )
      .flatMap(({ log, now }) => (now?.outputs.some((open) => isOpenFile(open, log) && isForWriting(open)) ? now : []))
      .filter(
        (writer) => orderOf(writer) > oldest && isOrphan(writer) && (this.offenders.owner === 0 || !isRoot(writer)),
      );
  }

  private examine(member: Process): void {
    this.examined.add(orderOf(member));
    for (const neighbour of this.neighbours.through(member)) {
      for (const pid of [...ancestry(neighbour, this.processes), ...this.descendantsOf(neighbour)]) {
        this.spared.add(pid);
      }
    }
    if (isStepDaemon(member) || this.isProtected(member) || this.onlyReads(member)) {
      this.spared.add(member.pid);
    }
  }

  /** As far as they are not proven to be the offender's: a launcher that is a task itself may have started it. */
  private descendantsOf(ancestor: number): number[] {
    const pids = [ancestor];
    for (const parent of pids) {
      const followers = this.processes.followersOf(parent).flatMap((pid) => this.processes.get(pid) ?? []);
      pids.push(...followers.filter((one) => one.parent === parent && !this.isSeed(one)).map(({ pid }) => pid));
    }
    return pids;
  }

  /** Root's processes are in another user's task only by descent, as `sudo` is. */
  private admits(member: Process, leader: number | undefined): boolean {
    const isByDescent = leader === undefined || member.parent === leader;
    return !this.spared.has(member.pid) && (isByDescent || this.offenders.owner === 0 || !isRoot(member));
  }

  private isSeed({ pid }: Process): boolean {
    return this.offenders.seeds.some((seed) => seed.pid === pid);
  }

  private isProtected({ pid }: Process): boolean {
    const command = this.protect.length > 0 ? commandLine(pid).join(' ') : '';
    return this.protect.some((glob) => matchesGlob(glob, command));
  }

  private onlyReads(member: Process): boolean {
    if (this.isSeed(member)) {
      return false;
    }
    const open = this.processes.openFiles(member.pid).filter((file) => this.logs.some((log) => isOpenFile(file, log)));
    return open.length > 0 && !open.some(isForWriting);
  }
}

function agentsAncestry(processes: Processes): number[] {
  if (performance.now() - ancestors.atMs > ANCESTRY_LASTS_MS) {
    ancestors = { atMs: performance.now(), pids: ancestry(process.pid, processes) };
  }
  return ancestors.pids;
}
