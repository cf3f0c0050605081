/** Slurm's jobs on this node, known by what a user cannot forge: a cgroup, or descent from root's `slurmstepd`. */
import { cgroupsOf, commandLine, isForAppending, uidsOf } from '../../linux/proc.js';
import type { Jobs } from '../../model/layout.js';
import { type OpenFile, orderOf, type Process, type Processes } from '../../model/process.js';

const CGROUP = /\/(?:slurm[^/]*\/uid_\d+|[^/]*slurmstepd\.scope)\/job_(\d+)(?:\/|$)/;
/** Below these, a user may make cgroups of any name. */
const DELEGATED = /\/user(@\d+\.service|\.slice)\//;
const STEP_TITLE = /^slurmstepd: \[(\d+)\.(\w+)/;
const MAX_ANCESTORS = 64;

interface Step {
  readonly job: string;
  readonly isBatch: boolean;
}

/** An entry of the process table is replaced whenever it is read again, which ends what is kept here. */
const cgroupJobs = new WeakMap<Process, string | undefined>();
const steps = new WeakMap<Process, Step | undefined>();

export function isStepDaemon(process: Process): boolean {
  return process.name === 'slurmstepd' && uidsOf(process.pid)[0] === 0;
}

/** `isUnderRoot` says which paths are this root's business. */
export function slurmJobs(isUnderRoot: (path: string) => boolean): Jobs {
  const outputsOf = (job: string, processes: Processes): OpenFile[] => {
    const daemons = daemonsOf(processes).filter((daemon) => stepOf(daemon)?.job === job);
    const batchFirst = daemons.sort((a, b) => Number(stepOf(b)?.isBatch) - Number(stepOf(a)?.isBatch));
    const members = membersOf(job, processes);
    const pids = new Set(members.map(({ pid }) => pid));
    // A program's own `> results.dat` is not a log. Slurm opens the outputs of what it starts, always for appending.
    const started = members.filter(({ parent }) => !pids.has(parent) && isStartedBySlurm(parent, daemons));
    const copiers = [...batchFirst, ...members.filter(({ name }) => name === 'srun')];
    const files = [
      ...batchFirst.flatMap(({ outputs }) => outputs.toReversed()),
      ...started.flatMap(({ outputs }) => outputs.toReversed()),
      ...copiers.flatMap(({ pid }) => processes.openFiles(pid)),
    ];
    return files.filter((file) => isUnderRoot(file.path) && !isSlurmsOwn(file) && isForAppending(file));
  };

  return {
    jobOf,
    membersOf,
    outputsOf,
    writing(files, processes) {
      const writers = files.flatMap(({ stat }) => processes.writingTo(stat.inode));
      const jobs = new Set([...writers, ...daemonsOf(processes)].flatMap((one) => jobOf(one, processes) ?? []));
      const isOurs = (open: OpenFile): boolean =>
        files.some(({ stat }) => stat.inode === open.inode && stat.device === open.device && stat.links <= 1);
      return [...jobs].find((job) => outputsOf(job, processes).some(isOurs));
    },
  };
}

function jobOf(process: Process, processes: Processes): string | undefined {
  const byCgroup = cgroupJob(process);
  if (byCgroup !== undefined) {
    return byCgroup;
  }
  let above: Process | undefined = process;
  for (let depth = 0; above && depth < MAX_ANCESTORS; depth++) {
    const step = stepOf(above);
    if (step) {
      return step.job;
    }
    above = processes.get(above.parent);
  }
  // An orphan is still in its step's session.
  const kin = process.session > 1 ? processes.followersOf(process.session) : [];
  const daemon = kin
    .flatMap((pid) => processes.get(pid) ?? [])
    .find((one) => stepOf(one) && one.session === process.session);
  return daemon && stepOf(daemon)?.job;
}

function membersOf(job: string, processes: Processes): Process[] {
  const daemons = daemonsOf(processes).filter((daemon) => stepOf(daemon)?.job === job);
  const pids = new Set([...processes.all()].filter((one) => cgroupJob(one) === job).map(({ pid }) => pid));
  if (pids.size === 0) {
    const sessions = daemons.map(({ session }) => session).filter((session) => session > 1);
    const leaders = new Set([...daemons.map(({ pid }) => pid), ...sessions]);
    for (const leader of leaders) {
      for (const pid of processes.followersOf(leader)) {
        leaders.add(pid);
        pids.add(pid);
      }
    }
  }
  return [...pids]
    .flatMap((pid) => processes.reread(pid) ?? [])
    .filter((member) => !isStepDaemon(member) && jobOf(member, processes) === job)
    .sort((a, b) => orderOf(a) - orderOf(b));
}

/** With no daemon in sight, whatever has no parent in the job is taken to have been started by it. */
function isStartedBySlurm(parent: number, daemons: Process[]): boolean {
  return daemons.length === 0 || daemons.some(({ pid }) => pid === parent);
}

/** Each `slurmstepd` has the node's own log open. */
function isSlurmsOwn({ path }: OpenFile): boolean {
  return /\/slurmd[^/]*\.log$/.test(path);
}

function daemonsOf(processes: Processes): Process[] {
  return [...processes.all()].filter((process) => stepOf(process));
}

function stepOf(process: Process): Step | undefined {
  if (process.name !== 'slurmstepd') {
    return undefined;
  }
  if (!steps.get(process)) {
    const [, job, step] = (isStepDaemon(process) && STEP_TITLE.exec(commandLine(process.pid).join(' '))) || [];
    steps.set(process, job === undefined ? undefined : { job, isBatch: step === 'batch' });
  }
  return steps.get(process);
}

function cgroupJob(process: Process): string | undefined {
  if (!cgroupJobs.has(process)) {
    const path = cgroupsOf(process.pid).find((one) => CGROUP.test(one) && !DELEGATED.test(one));
    cgroupJobs.set(process, CGROUP.exec(path ?? '')?.[1]);
  }
  return cgroupJobs.get(process);
}
