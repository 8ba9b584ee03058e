//! The profile in the trace format that Chrome and Perfetto open.

use serde_json::json;

use crate::Profile;

impl Profile {
    /// JSON with a process for each program, a track for each phase or kind of step, and a counter
    /// of live memory.
    pub fn chrome_trace(&self) -> String {
        let mut events = Vec::new();
        for (pid, program) in self.programs.iter().enumerate() {
            let name = format!("{}, program {pid}", self.device);
            events.push(
                json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
                    .to_string(),
            );
            let mut lanes = Vec::new();
            for span in program.spans() {
                let tid = lanes
                    .iter()
                    .position(|lane| *lane == span.lane)
                    .unwrap_or(lanes.len());
                if tid == lanes.len() {
                    lanes.push(span.lane);
                    events.push(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": span.lane}}).to_string());
                }
                let (step, ts, dur) = (span.step, span.start * 1e6, span.seconds * 1e6);
                let args = json!({"executions": step.executions, "cycles": step.cycles.total(), "flops": step.flops, "bytes": step.bytes});
                events.push(json!({"ph": "X", "name": step.name, "cat": step.kind, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}).to_string());
                events.push(json!({"ph": "C", "name": "live memory", "pid": pid, "ts": ts, "args": {"bytes": step.live_bytes}}).to_string());
            }
        }
        format!(
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n",
            events.join(",\n")
        )
    }
}
