/** Each fallback gives the answer that the newer system call gives. */
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { constants } from 'node:os';
import fc from 'fast-check';
import { expect, type TestContext, test } from 'vitest';
import { Dir } from '../../agent/linux/dir.js';
import { isMountPoint } from '../../agent/linux/fallback/mount-id.js';
import { openInSteps } from '../../agent/linux/fallback/open.js';
import { openProcessFolder, signalByPid } from '../../agent/linux/fallback/signal.js';
import { statWithoutStatx } from '../../agent/linux/fallback/stat.js';
import { look, O_PATH, offered, RESOLVE_BENEATH, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV } from '../../agent/linux/sys.js';
import { mount } from '../support/disks.js';
import { sandbox } from '../support/sandbox.js';

const { O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR } = fs.constants;
const { EEXIST, ELOOP, ESRCH, EXDEV } = constants.errno;
const NAMES = ['dir', 'file', 'fifo', 'link', 'dangling', 'bound', 'bound-file', 'tmpfs', 'missing', '.', '..'];

/** A root with one entry of each kind, and the same again in `dir`. */
function treeOfEveryKind(context: TestContext) {
  const box = sandbox();
  const outside = box.write('../outside', { file: 'x' });
  for (const folder of ['.', 'dir']) {
    box.write(folder, { file: 'x', 'bound-file': '', 'dir/file': 'x' });
    execFileSync('mkfifo', [box.path(folder, 'fifo')]);
    fs.symlinkSync(outside, box.path(folder, 'link'));
    fs.symlinkSync(`${outside}/new`, box.path(folder, 'dangling'));
    mount(box, context, ['--bind', outside], box.path(folder, 'bound'));
    mount(box, context, ['-t', 'tmpfs', 'tmpfs'], box.path(folder, 'tmpfs'));
    execFileSync('mount', ['--bind', `${outside}/file`, box.path(folder, 'bound-file')]);
    box.cleanups.push(() => execFileSync('umount', ['--lazy', box.path(folder, 'bound-file')]));
  }
  return box;
}

function outcomeOf(fd: number): string | number {
  if (fd < 0) {
    return fd;
  }
  const path = fs.readlinkSync(`/proc/self/fd/${fd}`);
  look.close(fd);
  return path;
}

test('opening in steps reaches what openat2 reaches, fails as it fails, and leaves nothing open', (context) => {
  context.skip(!offered.openat2, 'it needs openat2 to compare with');
  using root = Dir.open(treeOfEveryKind(context).root);
  const descriptors = fs.readdirSync('/proc/self/fd').length;
  const paths = fc.array(fc.constantFrom(...NAMES, 'dir', 'dir', ''), { minLength: 1, maxLength: 4 });
  const flagSets = fc.constantFrom(O_RDONLY | O_DIRECTORY, O_PATH | O_NOFOLLOW, O_PATH | O_DIRECTORY);
  fc.assert(
    fc.property(paths, flagSets, (names, flags) => {
      const path = names.join('/');
      const expected = look.open(root.fd, path, flags, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
      expect(outcomeOf(openInSteps(root.fd, path, { flags, mode: 0, mayLeave: false }))).toBe(outcomeOf(expected));
    }),
    { numRuns: 3000 },
  );
  expect(fs.readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(descriptors);
});

test.for([
  ['dangling', -EEXIST],
  ['bound-file', -EEXIST],
  ['link/new', -ELOOP],
  ['bound/new', -EXDEV],
  ['../outside/new', -EXDEV],
] as const)('creating %s in steps makes nothing outside', ([path, result], context) => {
  const box = treeOfEveryKind(context);
  using root = Dir.open(box.root);
  expect(openInSteps(root.fd, path, { flags: O_RDWR | O_CREAT | O_EXCL, mode: 0o600, mayLeave: false })).toBe(result);
  expect(box.list('../outside')).toEqual(['file']);
});

test('climbing in steps stops at the top of a mount', (context) => {
  const box = treeOfEveryKind(context);
  const request = { flags: O_RDONLY | O_DIRECTORY, mode: 0, mayLeave: true };
  using plain = Dir.open(box.path('dir'));
  using bound = Dir.open(box.path('bound'));
  expect(outcomeOf(openInSteps(plain.fd, '..', request))).toBe(box.root);
  expect(openInSteps(bound.fd, '..', request)).toBe(-EXDEV);
});

test('mount points are found by their ids, also those on the same device', (context) => {
  using root = Dir.open(treeOfEveryKind(context).root);
  const names = [...NAMES, 'dir/bound', 'tmpfs/.'];
  expect(names.filter((name) => isMountPoint(root.fd, name))).toEqual(['bound', 'bound-file', 'tmpfs', 'dir/bound']);
});

test('fstatat gives the fields that statx gives', () => {
  const box = sandbox();
  using dir = Dir.open(box.write('t', { file: 'x'.repeat(5000) }));
  const answers = [look.stat, statWithoutStatx].map((stat) => {
    const answer = Buffer.from(new ArrayBuffer(256));
    expect(stat(dir.fd, 'file', 0, answer)).toBe(0);
    return {
      linksToBlocks: answer.toString('hex', 16, 56),
      times: answer.toString('hex', 96, 128),
      device: answer.toString('hex', 136, 144),
    };
  });
  expect(answers[1]).toEqual(answers[0]);
});

test('a signal without a pidfd reaches its process, and nobody once that has been reaped', async () => {
  const child = sandbox().shell('t', 'exec sleep 60');
  const folder = openProcessFolder(child.pid);
  expect(signalByPid(folder, constants.signals.SIGTERM)).toBe(0);
  await once(child, 'exit');
  expect(child.signalCode).toBe('SIGTERM');
  expect(signalByPid(folder, 0)).toBe(-ESRCH);
  look.close(folder);
});
