/** Who pays for space. Whoever causes a shortage pays first. The guard and the passes both ask here. */
import type { Action } from '../model/action.js';
import type { NodeSettings } from '../model/config.js';
import type { Snapshot } from '../model/snapshot.js';
import { hasEnded, type RunningTask, type Task } from '../model/task.js';
import { count, formatBytes } from '../text/format.js';
import { causeOfLoss, cumulativeLimit, floorsOf, LAST_RESORT_SHARE, logBytes, type Shortage } from './shortage.js';
import { bytesOf } from './sizes.js';
import { Ledger, type Remedy } from './space-ledger.js';

/** The share of the node's limit, or of a disk, that floods may take before others' logs stop paying for them. */
const FLOOD_SHARE = 0.1;
/**
 * How far ahead each remedy looks, and by which rate. A flood's trim harms nobody else, and may wait seconds for writeback.
 * An eviction or a kill needs a rate that has lasted.
 */
const LEADS = {
  flood: { seconds: 3, mostShare: 1 / 2, rate: 'fillBytesPerS' },
  surplus: { seconds: 1, mostShare: 1 / 2, rate: 'fillBytesPerS' },
  eviction: { seconds: 0.3, mostShare: 1 / 3, rate: 'steadyBytesPerS' },
  kill: { seconds: 0.1, mostShare: 1 / 3, rate: 'steadyBytesPerS' },
} as const;
/** A task that writes a line a second is growing too, but it is not what fills the disk. */
const LEAST_FLOOD_BYTES_PER_S = 65_536;

/** What has been tried in this pass, and would not work a second time. */
export type IsSpent = (task: Task, kind: Action['kind']) => boolean;

/** The remedies for each shortage, from the least harm to the most. Floors come first, as their remedies count for both. */
export function planSpace(snapshot: Snapshot, node: NodeSettings, isSpent: IsSpent = () => false): Remedy[] {
  for (const disk of snapshot.disks) {
    for (const floor of floorsOf(snapshot, node, disk)) {
      const remedies = floor.limit > 0 ? forFloor(new Ledger(snapshot, node, floor, isSpent)) : [];
      if (remedies.length > 0) {
        return remedies;
      }
    }
  }
  const actual = logBytes(snapshot);
  const limit = cumulativeLimit(node, snapshot.disks);
  const shortage: Shortage = { setting: 'cumulativeLimit', actual, limit, outOfReach: false };
  return actual > limit ? forNodeLimit(new Ledger(snapshot, node, shortage, isSpent)) : [];
}

/** How much a disk loses, at its present rate, while a remedy is under way. */
export function leadBytes({ disk, setting }: Pick<Shortage, 'disk' | 'setting'>, remedy: keyof typeof LEADS): number {
  if (!disk || setting !== 'minFreeSpace') {
    return 0;
  }
  const { seconds, mostShare, rate } = LEADS[remedy];
  const comingBytes = Math.min(
    (disk[rate] ?? 0) * seconds,
    disk.totalBytes * mostShare,
    disk.mostComingBytes ?? Infinity,
  );
  // Only the disk's own word justifies a kill.
  return comingBytes + (remedy === 'kill' ? 0 : (disk.unshownBytes ?? 0));
}

/** A task's bytes beyond one `retainSize`, from its start until it is cut. What a cut cannot drop stays excess while it cannot go. */
export function excessOf(task: Task, bytes: number, isBulky: boolean): number {
  const isUncut = task.state !== 'finished' || task.usage.some(({ surplusBytes }) => surplusBytes > 0);
  const { retainHead, retainSize } = task.settings;
  return isUncut || isBulky ? Math.max(0, bytes - (retainHead + retainSize) * task.attempts) : 0;
}

function forFloor(ledger: Ledger): Remedy[] {
  const { shortage, snapshot } = ledger;
  const { setting, disk, actual, limit, outOfReach } = shortage;
  const total = (setting === 'minFreeInodes' ? disk?.totalInodes : disk?.totalBytes) ?? 0;
  const lastResort = Math.min(limit, Math.ceil(total * LAST_RESORT_SHARE));
  const floor = outOfReach ? lastResort : limit;
  const isUnder = (target: number) => (): boolean => actual + ledger.freed < target;
  const isShortSoon = isUnder(floor + leadBytes(shortage, 'flood'));
  if (!isShortSoon()) {
    return [];
  }
  const running = snapshot.tasks.filter(
    (task): task is RunningTask => task.state === 'running' && ledger.weight(task) > 0,
  );
  const tooLittle = (remedy: keyof typeof LEADS): number => floor + leadBytes(shortage, remedy) - actual - ledger.freed;
  const excess = (): number => running.reduce((sum, task) => sum + excessOf(task, ledger.weight(task), false), 0);
  const safeBytes = Math.max(floor, lastResort + leadBytes(shortage, 'eviction'));
  const killBytes = lastResort + leadBytes(shortage, 'kill');

  ledger.trimEach(
    'ended surplus',
    snapshot.tasks.filter((task) => hasEnded(task) && !task.held),
    () => (isShortSoon() ? 1 : 0),
  );
  ledger.trimEach('running excess', running, () => Math.min(tooLittle('flood'), excess() - total * FLOOD_SHARE));
  ledger.evictEach('finished', total * FLOOD_SHARE, isUnder(floor));
  ledger.trimEach(
    'running surplus',
    running,
    () => tooLittle('surplus'),
    () => safeBytes - actual - ledger.freed,
  );
  // A forecast does not make others pay for what floods can still give back.
  const owedBytes = running.reduce((sum, task) => sum + owedBy(task, ledger), 0);
  const isAboutToFill = isUnder(Math.max(floor, killBytes, safeBytes - owedBytes));
  ledger.evictEach('finished', total * FLOOD_SHARE, isAboutToFill);
  ledger.trimEach(
    'held',
    snapshot.tasks.filter((task) => hasEnded(task) && task.held),
    () => (isAboutToFill() ? 1 : 0),
  );
  ledger.evictEach('held', total * FLOOD_SHARE, isAboutToFill);
  // A guarantee keeps a task from eviction. It does not let the rotations of floods that have ended fill the disk.
  const lacking = (remedy: keyof typeof LEADS): number =>
    lastResort + leadBytes(shortage, remedy) - actual - ledger.freed;
  if (lacking('surplus') > 0) {
    const bulky = ledger.everyTask().filter((task) => hasEnded(task) && task.bulkBytes > 0 && ledger.weight(task) > 0);
    const beyondShare = (): number => bulky.reduce((sum, task) => sum + ledger.weight(task), 0) - total * FLOOD_SHARE;
    ledger.trimEach('ended rotations', bulky, () =>
      Math.max(lacking('kill'), lacking('eviction') - owedBytes, Math.min(lacking('surplus'), beyondShare())),
    );
  }
  if (isUnder(killBytes)()) {
    killLargest(ledger, running, total * FLOOD_SHARE);
  }
  return ledger.remedies;
}

/** What a trim would still free of a running task, with what is allocated ahead of its logs. Its other data will stay. */
function owedBy(task: RunningTask, ledger: Ledger): number {
  const trimmableBytes = task.usage.reduce((sum, usage) => sum + usage.surplusBytes + usage.rotationBytes, 0);
  const stayingBytes = Math.max(0, task.sizeBytes - trimmableBytes);
  const weight = ledger.weight(task);
  return Math.min(excessOf(task, weight, false), Math.max(0, weight - stayingBytes));
}

/** Nobody is killed because other data fills the disk: the task must hold much of it itself, and still be growing. */
function killLargest(ledger: Ledger, running: RunningTask[], leastWeight: number): void {
  const isInodes = ledger.shortage.setting === 'minFreeInodes';
  const leastBytesPerS = Math.max(LEAST_FLOOD_BYTES_PER_S, (ledger.shortage.disk?.fillBytesPerS ?? 0) * FLOOD_SHARE);
  const isGrowing = ({ growth }: RunningTask): boolean =>
    isInodes ? (growth?.inodesPerS ?? 0) > 0 : (growth?.bytesPerS ?? 0) >= leastBytesPerS;
  const ownWeight = (task: RunningTask): number =>
    ledger.weight(task) - (isInodes ? 0 : (task.inherited?.allFilesLimit ?? 0));
  const [task] = running
    .filter((one) => one.settings.onLimit === 'kill' && isGrowing(one) && ownWeight(one) >= leastWeight)
    .filter((one) => one.guard !== 'killing' && !ledger.isSpent(one, 'kill'))
    .sort((a, b) => ledger.weight(b) - ledger.weight(a));
  if (task) {
    const held = isInodes ? count(ledger.weight(task), 'inode') : formatBytes(ledger.weight(task));
    const why = `nothing else is left to free while this task holds ${held} of it${task.largestOther ? `, most of it ${task.largestOther}` : ''}`;
    ledger.remedies.push({
      stage: 'kill',
      action: { kind: 'kill', task, cause: { ...causeOfLoss(ledger.shortage, why), file: task.largestOther } },
      gain: 0,
    });
  }
}

function forNodeLimit(ledger: Ledger): Remedy[] {
  const { shortage, snapshot } = ledger;
  const tenth = shortage.limit * FLOOD_SHARE;
  const isOver = (): boolean => shortage.actual - ledger.freed > shortage.limit;
  ledger.cutEach(
    'ended surplus',
    snapshot.tasks.filter((task) => hasEnded(task) && !task.held),
    isOver,
  );

  // Floods count as a tenth of the limit at most, so that is all that they can displace.
  const goesFirst = (task: Task): boolean => ledger.isEvictable(task) && !task.held && !ledger.isSpent(task, 'remove');
  const excess = (task: Task): number =>
    excessOf(task, ledger.weight(task), task.bulkBytes > tenth && !goesFirst(task));
  const floods = isOver() ? ledger.everyTask().filter((task) => bytesOf(task) > 0 && excess(task) > 0) : [];
  const forgiven = (): number => Math.max(0, floods.reduce((sum, task) => sum + excess(task), 0) - tenth);
  const isStillOver = (): boolean => shortage.actual - ledger.freed - forgiven() > shortage.limit;
  ledger.evictEach('finished', tenth, isStillOver);
  ledger.cutEach(
    'held',
    snapshot.tasks.filter((task) => task.state === 'finished' && task.held),
    isStillOver,
  );
  ledger.evictEach('held', tenth, isStillOver);
  return ledger.remedies;
}
