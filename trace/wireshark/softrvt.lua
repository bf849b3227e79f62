-- Wireshark dissector for OPFN and TID RDMA on RoCEv2. It runs after Wireshark's own InfiniBand
-- dissector, and adds what that one does not know. Use it with
--
--   wireshark -X lua_script:softrvt.lua capture.pcap
--
-- or copy it to ~/.local/lib/wireshark/plugins.

local tid = Proto("tid", "TID RDMA")
local opfn = Proto("opfn", "Omni-Path Feature Negotiation")

local BTH, TID_HEADER, ICRC = 12, 36, 4
local COMPARE_SWAP, ATOMIC_ACK, TID_RESYNC = 0x13, 0x12, 0xe6
local SEQUENCES, NAK = 2048, 0x60

-- Where each field lies in the header that follows the BTH.
local layouts = {
  [0xe0] = { name = "WRITE REQ", reth = 8 },
  [0xe1] = { name = "WRITE RESP", aeth = 8, flow_psn = 24, flow_qp = 28, entries = true },
  [0xe2] = { name = "WRITE DATA", on_flow = true, data = true },
  [0xe3] = { name = "WRITE DATA LAST", on_flow = true, data = true },
  [0xe4] = { name = "READ REQ", reth = 8, flow_psn = 24, flow_qp = 28, entries = true },
  [0xe5] = { name = "READ RESP", on_flow = true, aeth = 8, verbs_psn = 28, data = true },
  [0xe6] = { name = "RESYNC", on_flow = true },
  [0xe7] = { name = "ACK", on_flow = true, aeth = 8, flow_psn = 20, verbs_psn = 24, flow_qp = 28 },
}

local opcode_names = {}
for opcode, layout in pairs(layouts) do opcode_names[opcode] = layout.name end

local function declare(proto, prefix, list)
  local by_name, fields = {}, {}
  for _, row in ipairs(list) do
    local name, kind, label, radix, mask, names = row[1], row[2], row[3], row[4], row[5], row[6]
    by_name[name] = ProtoField.new(label, prefix .. name, kind, names, radix, mask)
    fields[#fields + 1] = by_name[name]
  end
  proto.fields = fields
  return by_name
end

local U8, U32, U64, DEC, HEX = ftypes.UINT8, ftypes.UINT32, ftypes.UINT64, base.DEC, base.HEX

local t = declare(tid, "tid.", {
  { "opcode", U8, "Opcode", HEX, 0, opcode_names },
  { "psn", U32, "IB PSN", DEC, 0x00ffffff },
  { "generation", U32, "Generation", DEC, 0x7ffff800 },
  { "sequence", U32, "Sequence", DEC, 0x000007ff },
  { "kver", U32, "KDETH version", DEC, 0xc0000000 },
  { "sh", U32, "Suppress header", DEC, 0x20000000 },
  { "intr", U32, "Interrupt", DEC, 0x10000000 },
  { "tidctrl", U32, "TID control", DEC, 0x0c000000 },
  { "tid", U32, "TID", DEC, 0x03ff0000 },
  { "offset", U32, "Offset in bytes", DEC },
  { "jkey", U8, "JKEY", DEC },
  { "address", U64, "Virtual address", HEX },
  { "rkey", U32, "Remote key", HEX },
  { "length", U32, "DMA length", DEC },
  { "syndrome", U8, "Syndrome", HEX },
  { "msn", U32, "MSN", DEC, 0x00ffffff },
  { "flow.generation", U32, "Flow generation", DEC, 0x7ffff800 },
  { "flow.sequence", U32, "Flow sequence", DEC, 0x000007ff },
  { "flow.qp", U32, "Flow QP", HEX, 0x00ffffff },
  { "verbs_psn", U32, "Verbs PSN", DEC, 0x00ffffff },
  { "verbs_qp", U32, "Verbs QP", HEX, 0x00ffffff },
  { "entry", U32, "TID entry", HEX },
  { "entry.index", U32, "Index", DEC, 0xffc00000 },
  { "entry.control", U32, "Control", DEC, 0x00300000 },
  { "entry.pages", U32, "Pages", DEC, 0x000007ff },
  { "data", ftypes.BYTES, "Data" },
})

local o = declare(opfn, "opfn.", {
  { "response", U8, "Response", DEC, 0, { [0] = "no", [1] = "yes" } },
  { "context", U32, "Receive context", DEC, 0xff000000 },
  { "qp_prefix", U32, "KDETH QP prefix", HEX, 0x00ff0000 },
  { "segment_pages", U32, "Pages in a segment", DEC },
  { "timeout", U32, "Timeout", DEC, 0x0000001f },
  { "urgent", U32, "Urgent", DEC, 0x02000000 },
  { "jkey", U32, "JKEY", DEC, 0x003f0000 },
  { "max_read", U32, "Most READ segments", DEC, 0x0000fc00 },
  { "max_write", U32, "Most WRITE segments", DEC, 0x000003f0 },
  { "capability", U32, "Capability", DEC, 0x0000000f, { [1] = "TID RDMA" } },
})

local truncated = ProtoExpert.new("tid.truncated", "Too short for a TID RDMA header",
                                  expert.group.MALFORMED, expert.severity.ERROR)
tid.experts = { truncated }

local function add_all(tree, add, fields, names, range)
  for _, name in ipairs(names) do add(tree, fields[name], range) end
end

local function add_kdeth(tree, header, layout)
  local word = header(0, 4)
  tree:add_le(t.kver, word)
  if layout.data then
    add_all(tree, tree.add_le, t, { "sh", "intr", "tidctrl", "tid" }, word)
    local low = header(0, 2):le_uint()
    tree:add(t.offset, header(0, 2), low % 0x8000 * (low >= 0x8000 and 64 or 4))
  end
  tree:add(t.jkey, header(4, 1))
end

local function add_header(tree, header, layout)
  add_kdeth(tree, header, layout)
  if layout.reth then
    tree:add(t.address, header(layout.reth, 8))
    tree:add(t.rkey, header(layout.reth + 8, 4))
    tree:add(t.length, header(layout.reth + 12, 4))
  end
  if layout.aeth then
    tree:add(t.syndrome, header(layout.aeth, 1))
    tree:add(t.msn, header(layout.aeth, 4))
  end
  if layout.flow_psn then
    add_all(tree, tree.add, t, { "flow.generation", "flow.sequence" }, header(layout.flow_psn, 4))
    tree:add(t["flow.qp"], header(layout.flow_qp, 4))
  end
  if layout.verbs_psn then tree:add(t.verbs_psn, header(layout.verbs_psn, 4)) end
  tree:add(t.verbs_qp, header(32, 4))
end

local function add_payload(tree, payload, layout)
  if layout.data then tree:add(t.data, payload) end
  for at = 0, layout.entries and payload:len() - 4 or -1, 4 do
    local entry = tree:add_le(t.entry, payload(at, 4))
    add_all(entry, entry.add_le, t, { "entry.index", "entry.control", "entry.pages" }, payload(at, 4))
  end
end

local function summary(packet, opcode, layout)
  local name, psn = layout.name, packet(8, 4):bitfield(1, 31)
  if name == "ACK" and packet(BTH + layout.aeth, 1):uint() == NAK then name = "NAK" end
  local place = "PSN=" .. psn
  if opcode == TID_RESYNC then
    place = "Generation=" .. math.floor((psn + 1) / SEQUENCES) % 0x100000
  elseif layout.on_flow then
    place = "Flow=" .. math.floor(psn / SEQUENCES) .. ":" .. psn % SEQUENCES
  end
  return string.format("TID %s QP=0x%06x %s", name, packet(BTH + 33, 3):uint(), place)
end

local function dissect_tid(packet, opcode, pinfo, root)
  local layout, tree = layouts[opcode], root:add(tid, packet)
  pinfo.cols.protocol = "TID RDMA"
  tree:add(t.opcode, packet(0, 1))
  local payload_bytes = packet:len() - BTH - TID_HEADER - ICRC - packet(1, 1):bitfield(2, 2)
  if payload_bytes < 0 then return tree:add_proto_expert_info(truncated) end
  add_all(tree, tree.add, t, layout.on_flow and { "generation", "sequence" } or { "psn" }, packet(8, 4))
  add_header(tree, packet(BTH, TID_HEADER), layout)
  if payload_bytes > 0 then add_payload(tree, packet(BTH + TID_HEADER, payload_bytes), layout) end
  pinfo.cols.info = summary(packet, opcode, layout)
end

local function dissect_opfn(word, is_response, pinfo, root)
  local tree, high, low = root:add(opfn, word), word(0, 4), word(4, 4)
  pinfo.cols.protocol = "OPFN"
  tree:add(o.response, is_response and 1 or 0):set_generated()
  tree:add(o.capability, low)
  if high:uint() == 0 and low:uint() < 16 then
    pinfo.cols.info = "OPFN refusal"
    return
  end
  add_all(tree, tree.add, o, { "context", "qp_prefix", "timeout" }, high)
  tree:add(o.segment_pages, high, high:bitfield(16, 11) + 1)
  add_all(tree, tree.add, o, { "urgent", "jkey", "max_read", "max_write" }, low)
  pinfo.cols.info = is_response and "OPFN response" or "OPFN request"
end

-- A response is an ordinary ATOMIC ACK, known only by its PSN and by going back to the requester.
-- Two QPs of one host often share their first PSN, so a request cannot be answered by its sender.
local requests, responses = {}, {}
function tid.init() requests, responses = {}, {} end

local function exchange(requester, responder, packet)
  return tostring(requester) .. " " .. tostring(responder) .. " " .. packet(9, 3):uint()
end

local function note_request(packet, pinfo)
  local key = exchange(pinfo.src, pinfo.dst, packet)
  requests[key] = requests[key] or {}
  requests[key][packet(5, 3):uint()] = true
end

local function is_response(packet, pinfo)
  if not pinfo.visited then
    for responder in pairs(requests[exchange(pinfo.dst, pinfo.src, packet)] or {}) do
      if responder ~= packet(5, 3):uint() or pinfo.src ~= pinfo.dst then
        responses[pinfo.number] = true
      end
    end
  end
  return responses[pinfo.number]
end

local udp_payload, bth_opcode = Field.new("udp.payload"), Field.new("infiniband.bth.opcode")

function tid.dissector(_, pinfo, root)
  local payload = udp_payload()
  if not payload or not bth_opcode() or payload.len < BTH then return end
  local packet = payload.range
  local opcode = packet(0, 1):uint()
  if layouts[opcode] then
    dissect_tid(packet, opcode, pinfo, root)
  elseif opcode == COMPARE_SWAP and packet:len() >= BTH + 28
      and packet(BTH, 8):uint64() == UInt64.max() then
    note_request(packet, pinfo)
    dissect_opfn(packet(BTH + 20, 8), false, pinfo, root)
  elseif opcode == ATOMIC_ACK and packet:len() >= BTH + 12 and is_response(packet, pinfo) then
    dissect_opfn(packet(BTH + 4, 8), true, pinfo, root)
  end
end

register_postdissector(tid)
