/** Shell commands that write logs, all of them bounded. */

/** So many MiB to stdout, one at a time, from a single process. It then stays, so that a kill has something to end. */
export function steadily(mib: number, pauseMs = 5): string {
  const write = `for(let i=0;i<${mib};i++){fs.writeSync(1,Buffer.alloc(1<<20,"x\\n"));Atomics.wait(new Int32Array(new SharedArrayBuffer(4)),0,0,${pauseMs})}`;
  return `${process.execPath} -e '${write};setTimeout(()=>{},60000)'`;
}

/** A Python program, for what a shell cannot do with descriptors and users. */
export function python(program: string): string {
  return `python3 - <<'END'\nimport os, subprocess, sys, time\n${program}\nEND\n`;
}
