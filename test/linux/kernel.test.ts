import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { kernelProblems } from '../../agent/linux/kernel.js';
import { type Sandbox, sandbox } from '../support/sandbox.js';

const LINUX = path.resolve(import.meta.dirname, '../../dist/linux');
const SECCOMP = `${import.meta.dirname}/kernels/seccomp.mjs`;
const UNSHARE = 'unshare --pid --fork --kill-child';
const ALONE = [expect.stringContaining('a pid namespace of its own')];

/** Runs a script in which `$AGENT` prints what the agent finds, and returns that. */
function outputOf(box: Sandbox, script: string, agent = 'console.log(JSON.stringify(kernelProblems()));') {
  box.write('..', { 'agent.mjs': `import { kernelProblems } from '${LINUX}/kernel.js';\n${agent}` });
  const { stdout, stderr } = spawnSync('bash', ['-c', script], {
    cwd: box.dir,
    encoding: 'utf8',
    env: { ...process.env, NODE: process.execPath, AGENT: `${process.execPath} agent.mjs` },
  });
  expect(stderr).toBe('');
  return JSON.parse(stdout);
}

function sandboxWithNamespaces({ skip }: TestContext): Sandbox {
  skip(spawnSync('bash', ['-c', inContainer('true')]).status !== 0, 'it needs to make a pid namespace');
  return sandbox();
}

/** A container has one /proc, its own. Both mounts happen in the private mount namespace that `unshare` makes. */
function inContainer(script: string): string {
  return `${UNSHARE} --mount bash -c 'umount --lazy /proc && mount -t proc proc /proc && ${script}'`;
}

test('the machine that runs the tests has no problem', () => {
  expect(kernelProblems()).toEqual([]);
});

test.for([
  ['by itself', `${UNSHARE} --mount-proc $AGENT`],
  ['under a shell, in a pipeline', `${UNSHARE} --mount-proc bash -c 'timeout 60 $AGENT | cat; true'`],
  ['as the only process of a container', inContainer('exec $AGENT')],
])('an agent in a pid namespace %s says that it sees no tasks', ([, script], context) => {
  expect(outputOf(sandboxWithNamespaces(context), script)).toEqual(ALONE);
});

test("the agent's own children are not taken for the node's processes", (context) => {
  const agent = `
    import { spawn } from 'node:child_process';
    import { setTimeout } from 'node:timers/promises';
    await setTimeout(50);
    const hook = spawn('sort');
    console.log(JSON.stringify(kernelProblems()));
    hook.stdin.end();`;
  expect(outputOf(sandboxWithNamespaces(context), inContainer('exec $AGENT'), agent)).toEqual(ALONE);
});

test.for([
  ['a shell that will start them', inContainer('$AGENT; true')],
  ['a task that the entry point started first', inContainer('{ sleep 60 & exec $AGENT; }')],
  ['a scheduler', `${UNSHARE} --mount-proc $NODE -e 'child_process.execSync(process.env.AGENT, { stdio: "inherit" })'`],
])('an agent that shares its namespace with tasks has no problem: %s', ([, script], context) => {
  expect(outputOf(sandboxWithNamespaces(context), script)).toEqual([]);
});

test("an agent that reads another namespace's /proc says so, and signals nobody", (context) => {
  const box = sandboxWithNamespaces(context);
  expect(outputOf(box, `${UNSHARE} $AGENT`)).toEqual([expect.stringContaining('another pid namespace')]);
  const agent = `
    import { signalProcess } from '${LINUX}/signal.js';
    try {
      signalProcess({ pid: ${box.shell('t', 'exec sleep 60').pid}, startTicks: 0 }, 'SIGTERM');
    } catch (error) {
      console.log(JSON.stringify(error.message));
    }`;
  expect(outputOf(box, `${UNSHARE} $AGENT`, agent)).toContain('refusing to signal');
});

test.for([
  ['ENOSYS', 'renameat2,fallocate', ['renameat2', 'fallocate']],
  ['EPERM', 'unlinkat,flock', ['unlinkat', 'flock']],
  ['EPERM', 'kill,pidfd_open', ['kill']],
  ['ENOSYS', 'openat2,pidfd_open,pidfd_send_signal,statx', []],
] as const)('%s for %s is a problem where there is no fallback', ([errno, calls, named]) => {
  expect(outputOf(sandbox(), `$NODE ${SECCOMP} ${errno} ${calls} $AGENT`)).toEqual(
    named.map((call) => expect.stringContaining(`system call ${call} `)),
  );
});
